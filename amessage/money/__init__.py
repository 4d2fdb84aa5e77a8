"""Deals, budgets, escrows and the wallet. Whatever leaves a key passes `gate`."""
