"""The daemon behind `amessage indexer run`. It keeps the store current, and hands mail on.

- `cli`: the `amessage indexer` commands.
- `daemon`: following addresses, and what is done each time something new has been read.
- `service`: the daemon as a process, with its signals, its settings file and its HTTP server.
- `settings`: `indexer.toml`, and the options that override it.
- `on_mail`: running the `--on-mail` command for each message.
- `maintenance`: `indexer status`, `link`, `rescan` and `rebuild`.
- `log`: the daemon's log lines, as text or as JSON.
- `aea/`: mail for coding agents, as files in a repository's `.aea/` folder.
- `web/`: the read-only HTTP API and the explorer.
"""
