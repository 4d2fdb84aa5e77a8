"""The provider runtime: it turns paid requests into calls of a handler, and answers or refunds each once."""
