"""What public nodes do wrong, drawn from a seed. Nothing here opens a socket or reads a real clock.

profiles  the kinds of fault, and the plan of which are on
gateway   a chain behind the faults of a plan: start here
nodes     lost and delayed transactions, and a node that is behind
history   pruned blocks, and transactions that are listed late
sockets   websockets that break, go silent or announce junk
throttle  rate limits
hosts     the terms of hosted nodes
doorman   refuses the calls that break those terms
"""
