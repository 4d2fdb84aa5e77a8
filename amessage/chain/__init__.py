"""Talking to a Solana node: RPC, transaction layout, history and our programs."""
