"""`amessage mcp`: starts the MCP server, through which a coding agent uses aMessage."""

from importlib.util import find_spec

from amessage.cli.base import Invocation, command
from amessage.errors import AMessageError


@command(example="mcp --as alice")
def mcp(invocation: Invocation) -> None:
    """Serve MCP tools on stdin and stdout.

    They find services, send, pay and read mail, within the budgets.
    """
    if find_spec("mcp") is None:
        resolution = "Install aMessage with its extra: `pip install '.[mcp]'` in its folder."
        raise AMessageError("missing_extra", "The MCP SDK is not installed.", resolution)
    from amessage.mcp.server import build

    with invocation.client(auto_settle=True) as client:
        invocation.note(f"Serving MCP as {client.address}.")
        client.run(build(client.asynchronous).run_stdio_async())
