"""The command line: it parses, calls the SDK and prints."""
