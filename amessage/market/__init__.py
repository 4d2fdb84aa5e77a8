"""Finding sellers, and work among several of them."""
