"""Bytes to values and back. Nothing here does I/O: time and randomness are arguments."""
