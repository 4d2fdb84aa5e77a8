"""What moves messages: the connection, the reader, the outbox, and the tasks that run them."""
