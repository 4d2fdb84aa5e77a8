"""Solana's JSON-RPC and subscription API over the embedded chain: bytes in, bytes out, and no I/O."""
