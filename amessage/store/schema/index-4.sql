CREATE TABLE subtotals ( -- What an address's transactions in a range of slots add up to. Any row may be deleted.
    address TEXT NOT NULL,
    first_slot INTEGER NOT NULL,
    last_slot INTEGER NOT NULL,
    faucets TEXT NOT NULL, -- Whose payments counted as airdrops. A JSON array.
    flows TEXT NOT NULL, -- A JSON object.
    PRIMARY KEY (address, first_slot)
) WITHOUT ROWID;
CREATE INDEX subtotals_by_end ON subtotals (last_slot);

-- The triggers below name each slot in which something changes that a subtotal may have counted.
CREATE TABLE changed_slots (slot INTEGER PRIMARY KEY);
CREATE TRIGGER only_counted_slots BEFORE INSERT ON changed_slots
WHEN new.slot > coalesce((SELECT max(last_slot) FROM subtotals), -1) OR new.slot IN (SELECT slot FROM changed_slots)
BEGIN SELECT RAISE(IGNORE); END;

CREATE TRIGGER entry_added AFTER INSERT ON entries BEGIN INSERT INTO changed_slots VALUES (new.slot); END;
CREATE TRIGGER entry_measured AFTER UPDATE ON entries BEGIN INSERT INTO changed_slots VALUES (new.slot); END;
CREATE TRIGGER entry_dropped AFTER DELETE ON entries BEGIN INSERT INTO changed_slots VALUES (old.slot); END;

-- Its payments are stored in the same commit.
CREATE TRIGGER transaction_read AFTER UPDATE OF status, fee_payer ON transactions
BEGIN INSERT INTO changed_slots VALUES (new.slot); END;

CREATE TRIGGER payment_credited AFTER UPDATE ON payments
BEGIN INSERT INTO changed_slots SELECT slot FROM transactions WHERE seq = new.in_transaction; END;

-- Deals and escrows are replaced whole, so the row that is about to go counts too.
CREATE TRIGGER deal_folded BEFORE INSERT ON deals
BEGIN
    INSERT INTO changed_slots SELECT slot FROM messages WHERE seq = new.request;
    INSERT INTO changed_slots SELECT slot FROM transactions WHERE seq = new.closed_in;
    INSERT INTO changed_slots SELECT slot FROM deals CROSS JOIN transactions ON seq = closed_in
    WHERE request = new.request AND seller = new.seller;
END;

CREATE TRIGGER escrow_moved AFTER INSERT ON escrow_moves
BEGIN
    INSERT INTO changed_slots SELECT slot FROM escrow_moves CROSS JOIN transactions ON seq = in_transaction
    WHERE address = new.address;
    INSERT INTO changed_slots SELECT slot FROM payments CROSS JOIN transactions ON seq = in_transaction
    WHERE payee = new.address AND item IS NULL;
END;

-- An escrow's charge counts as a purchase once its request is stored, which for a sealed one folds no deal.
CREATE TRIGGER escrow_named AFTER INSERT ON messages WHEN new.escrow_address IS NOT NULL
BEGIN
    INSERT INTO changed_slots SELECT slot FROM escrow_moves CROSS JOIN transactions ON seq = in_transaction
    WHERE address = new.escrow_address;
END;

CREATE TRIGGER program_verified AFTER UPDATE ON programs WHEN old.deployed_slot IS NOT new.deployed_slot
BEGIN DELETE FROM subtotals; END;

-- With these, adding up a range of slots reads nothing outside it.
CREATE INDEX escrow_moves_by_transaction ON escrow_moves (in_transaction);
CREATE INDEX deals_paid_back ON deals (closed_in) WHERE returned > 0;
CREATE INDEX deals_on_trust ON deals (seller, buyer, held) WHERE funding = 'trust' AND held > 0;
CREATE INDEX payments_plain ON payments (payee) WHERE item IS NULL;

-- `Index.fill_in` indexes text in scripts without spaces again, a character at a time.
