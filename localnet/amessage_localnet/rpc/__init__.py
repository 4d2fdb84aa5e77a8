"""Solana's JSON-RPC and subscription API over the embedded chain: bytes in, bytes out, no I/O.

api            puts the HTTP methods together
cluster        methods about slots, blockhashes and prices
accounts       methods that read accounts
history        methods that read past transactions and blocks
sending        methods that price, simulate and queue transactions
subscriptions  the websocket's methods and notifications
jsonrpc        JSON-RPC 2.0 itself: framing, batches and errors
common         error codes and options that the methods share
render         a transaction in each encoding
"""
