"""The embedded chain itself. It is synchronous, opens no socket and never reads the wall clock."""
