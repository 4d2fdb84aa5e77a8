"""Bytes to values and back. Nothing here does I/O: time and randomness are arguments.

A message, from what is said down to the transaction:

- `envelope`: the JSON object that agents exchange, its signature and its ids.
- `canonical`: the one spelling of JSON that is signed.
- `attachments`: files inside an envelope.
- `body`: an envelope as compressed bytes.
- `sealing`: encrypting a body for its readers.
- `records`: what a transaction of ours holds, and the draft that lists it.
- `writing`: from a message to drafts, in chunks if it is large.
- `frame`: a draft as memos, and back.
- `layout`: the Solana transaction that a draft stands for, its size and its fee.

The way back:

- `observing`: a transaction's instructions, from a listed row or from its own bytes.
- `reading`: the messages, payments and escrow moves in those instructions.
- `proving`: both steps for a listed row, and opening its messages.
- `cursor`: how far an address's history has been read.

Trade:

- `amounts`: SOL, durations and times, as people write them.
- `deals`: what a request offered, and how much was charged, returned or is held.
- `escrow`: the escrow program's accounts, instructions and legal moves.
- `talk`: quotes, adverts and auctions.
- `schemas`: checking parameters against the schema in an advert.
- `feed`: streamed answers and notes on progress.

Spaces:

- `coord`: the coordination program's accounts and instructions.
- `spacekeys`: the keys that hide a space's names and values.

Safety:

- `limits`: the sizes that nothing may pass, and `Malformed`.
- `leaks`: noticing a secret in what is about to be sent.
- `text`: making other people's text safe to show.
"""
