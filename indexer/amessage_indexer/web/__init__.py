"""The read-only HTTP API, and the explorer that is built on it."""
