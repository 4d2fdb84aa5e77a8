"""Chains on this machine: an embedded one, and a launcher for solana-test-validator.

launch         `running`, which starts either of them from Python
cli            `amessage localnet`
node           the handle on a running node, and its pair of ports
embedded       runs the embedded chain on a thread
server         puts the embedded chain on HTTP and websockets
core/          the embedded chain itself
rpc/           its JSON-RPC methods and subscriptions
faults/        what public nodes do wrong, for `--faults`
validator      runs a real solana-test-validator
supervisor     ends a child process when its parent goes
demo_cli       `amessage demo`
demo           the demo's steps
demo_web       what `amessage demo --web` adds
demo_provider  the seller that the web demo keeps running
"""
