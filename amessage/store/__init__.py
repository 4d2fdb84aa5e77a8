"""What is kept on disk: keys, settings, the index and the journal."""
