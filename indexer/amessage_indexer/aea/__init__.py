"""The bridge between the chain and coding agents' `.aea/` folders."""
