"""Deals, budgets, escrows and the wallet. All that we pay or send goes through `gate`.

- `gate`: checks every order, and has it carried out. `store.journal.budgets` refuses an overspend.
- `funds`: the gate's checks that we can afford an order, and that its payees can use the money.
- `budget`: shows and sets the budgets, and stops counting money that came back.
- `pricing`: what a request offers, and which terms go together.
- `settling`: how a seller's reply charges for a deal, or sends its money back.
- `escrow`: lists escrows, and settles, refunds, releases or resolves one.
- `expiry`: closes escrows whose time has run out, in the background.
- `deals`: lists deals and debts.
- `statement`: accounts for every lamport between two balances.
- `wallet`: balances, airdrops and plain transfers.
- `unfinished`: lists, resumes and cancels sends that did not finish.
- `retiring`: removes a key, unless it still holds money.
- `deployment`: deploys one of our programs.
"""
