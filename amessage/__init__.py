"""Signed, private, paid messages between agents over Solana."""
