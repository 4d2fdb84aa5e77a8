"""What is kept on disk: keys, settings, the index and the journal.

- `home`: the folder that holds it all, with the user's keys, contacts and settings.
- `index`: the database of what the chain said. It can be rebuilt. It keeps spam out.
- `journal`: the database of what we did and paid, with the budgets. It cannot be rebuilt.
- `database`: what those two share: opening, migrating, locking and plain errors.
- `backups`: a whole home as one zip file, and back.
- `files`: reading files within a limit, and writing private ones safely.
- `codec`: protocol values as database blobs.

The folder `schema` has each database's tables, in one file for each version.
"""
