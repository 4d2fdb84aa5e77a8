"""Writing, sending and reading messages, and waiting for their answers."""
