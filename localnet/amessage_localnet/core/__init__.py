"""The embedded chain itself. It is synchronous, opens no socket and never reads the wall clock.

chain        slots, blockhashes, the queue of transactions and the faucet
runtime      executes one transaction under a cluster's rules
ledger       blocks, transactions and accounts, in SQLite
transaction  a transaction as received, as executed and as recorded
budget       the compute budget that a transaction asks for, and its fee
failures     transaction errors, as a node reports them
genesis      the accounts that a new chain starts with
memo         the Memo programs, and what v3 costs
stand_ins    lets LiteSVM run v1 transactions that have Compute Budget instructions
"""
