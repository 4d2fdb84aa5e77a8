ALTER TABLE orders ADD COLUMN land_by INTEGER; -- By the chain's clock. Its last transaction cannot land later.
ALTER TABLE orders ADD COLUMN deal TEXT; -- The request that it replies to as the seller, or the payment that it returns.
ALTER TABLE orders ADD COLUMN closes INTEGER NOT NULL DEFAULT 0; -- Whether it closes that deal's money.
ALTER TABLE orders ADD COLUMN fee_lamports INTEGER NOT NULL DEFAULT 0; -- If none of it shares a transaction.
ALTER TABLE orders ADD COLUMN waiter TEXT; -- For a payment: the client that waits to learn its outcome.
CREATE INDEX orders_by_deal ON orders (signer, deal) WHERE deal IS NOT NULL;

ALTER TABLE reservations ADD COLUMN closed INTEGER NOT NULL DEFAULT 0; -- Its deal has closed, and only the charge is left.
ALTER TABLE reservations ADD COLUMN held_until INTEGER; -- For a deposit that may stay in escrow for over a day.
CREATE INDEX reservations_open ON reservations (period) WHERE lamports > 0 AND NOT closed;
CREATE INDEX reservations_held ON reservations (held_until) WHERE held_until IS NOT NULL AND NOT closed;

CREATE TABLE rents ( -- Rent that counts against the budgets until its account is gone.
    account TEXT PRIMARY KEY,
    in_order INTEGER NOT NULL REFERENCES orders (seq),
    peer TEXT NOT NULL,
    lamports INTEGER NOT NULL,
    period INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX rents_by_period ON rents (period);
