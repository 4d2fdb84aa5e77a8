"""What public nodes do wrong, drawn from a seed. Nothing here opens a socket or reads the machine's clock."""
