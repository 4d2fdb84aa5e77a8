"""Coordination across machines: a registry, messages, tasks, state and locks on the cells of `programs/coord`."""
