"""Mail for coding agents, as JSON files in a repository's `.aea/` folder.

docs/coding-agents.md is its manual.

"Upstream" is the AEA project, whose file format and scripts this stays compatible with.

The inbox:

- `folder`: where things are in a `.aea/` folder, and writing there without following links.
- `inbox`: a folder together with its key and its contacts.
- `settings`: `agent-config.yaml`, with the agent's id and its policy.
- `checkouts`: a repository's worktrees, which share one inbox.
- `document`: reading a message file.
- `attachments`: the files that travel with a message, in both directions.
- `bridge`: the daemon's work for each inbox, which drives the next two groups.

Mail coming in:

- `inbound`: which messages are delivered, each once.
- `letter`: writing a message from the chain as a file.

Mail going out:

- `watcher`: noticing new and changed files.
- `addressing`: whether a file is ours to send, and whom a name in it means.
- `commits`: refusing a file that came from git.
- `outgoing`: what one file asks for. It sends nothing.
- `sending`: the queue of files. It sends each, or holds it for a person's approval.

Commands:

- `cli`: the `amessage aea` commands.
- `setup`: `aea init`.
- `rules`: the rule files and hooks that `aea init` gives each coding tool.
- `check`: `aea check`, which also runs as a hook.
- `handled`: `aea done`.
- `actions`: `aea send` and `aea approve`.
- `errands`: how a command in a sandbox has the daemon act for it.
"""
