"""The MCP server, through which a model can buy services and exchange messages.

server   Builds the server, and guards every call of a tool.
tools    The tools. Their docstrings are what the model reads.
views    Messages, deals and services as a model is shown them, in pages that fit.
wording  The library's errors, reworded for a model.
"""
