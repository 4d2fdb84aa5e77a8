"""The read-only HTTP API, and the explorer that is built on it. docs/api.md lists the routes.

- `server`: listening, the routes, and the checks that every request must pass.
- `access`: the token, and the link that carries it.
- `api`: messages, conversations, deals, escrows and services.
- `showing`: the JSON of a message, a conversation and an escrow.
- `events`: the stream of new messages.
- `activity`: spending and earnings by day.
- `todos`: what needs the user.
- `monitoring`: the daemon's status, its health check and its metrics.
- `replies`: reading a request's parameters, and writing JSON.
- `static/`: the explorer's page.
"""
