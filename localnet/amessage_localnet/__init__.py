"""Chains on this machine: an embedded one, and a launcher for solana-test-validator."""
