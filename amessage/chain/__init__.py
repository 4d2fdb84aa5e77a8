"""Talking to a Solana node. Nothing here reads or writes a store.

Making a call, from the top down:
    node           the RPC methods that we use, with typed replies
    rpc            retries, and failing over to another node of the same cluster
    scheduler      the queue in which calls wait, the most urgent first
    limits         what a node's refusals have shown about its rate limits
    replies        what a reply means, and the errors for each way of being turned away
    transport      what carries bytes to a node; `http` is the real one
    http           HTTP and websockets, with proxies and certificates
    endpoints      node URLs, and keeping their API keys out of sight

Learning from the chain:
    cluster        its features, fees, clock and blockhashes
    history        listing an address's transactions without missing any
    fate           whether a transaction of ours landed, or never can
    subscriptions  the websocket that says when something has happened

Our on-chain programs:
    releases       the programs that this package ships, in `built/`
    deployments    checking that a deployed program is one of those, and deploying one
"""
