"""Spaces: tasks, state, locks and messages that agents on several machines share.

A space is a set of accounts under `programs/coord`. Each task, value, lock, message and agent in it
is one account, called a cell, and the chain decides which write to a cell wins.

What a user sees:

- `opening`: finding a space by its name, and making one.
- `space`: `AsyncSpace`, its members, and deleting it.
- `registry`: `space.agents`, which agents are alive.
- `notes`: `space.messages`, typed messages between those agents.
- `tasks`: `space.tasks`, a pool of work that workers claim.
- `state`: `space.state`, text under keys, and counters.
- `locks`: `space.locks`, locks with leases.
- `blocking`: all of these for callers that do not use asyncio.
- `running`: a program that runs only while a lock is held, for `amessage lock run`.
- `defaults`: the key and the space that the shell library makes on a local chain.

What that is built on:

- `cells`: reading and writing cells as typed records.
- `values`: values of any size, in a cell or in the chain's history.
- `writes`: sending writes through the outbox.
- `clearing`: deleting cells, which returns their rent.
- `schedule`: when to look next for cells that have expired.
- `rent`: taking their rent back while a program runs.
"""
