CREATE TABLE deals ( -- Each request to each of its sellers. Amounts are in the asset's smallest unit.
    request INTEGER NOT NULL REFERENCES messages (seq),
    seller TEXT NOT NULL,
    buyer TEXT NOT NULL,
    funding TEXT NOT NULL, -- free, fixed, trust or escrow
    state TEXT NOT NULL, -- open, quoted, delivered, disputed, answered, declined, expired or taken
    asset TEXT NOT NULL,
    offered INTEGER NOT NULL, -- The sum of the next three.
    charged INTEGER NOT NULL,
    returned INTEGER NOT NULL,
    held INTEGER NOT NULL,
    asked INTEGER NOT NULL, -- The part of what is held that the seller claims, during a review or a dispute.
    unsettled INTEGER NOT NULL, -- What the seller may still charge or send back.
    buyer_fee_lamports INTEGER NOT NULL,
    seller_fee_lamports INTEGER NOT NULL,
    deadline INTEGER,
    closed_in INTEGER REFERENCES transactions (seq),
    PRIMARY KEY (request, seller)
) WITHOUT ROWID;
CREATE INDEX deals_unfinished ON deals (seller, buyer) WHERE held > 0 OR unsettled > 0;
DROP INDEX messages_on_trust;

DROP VIEW escrows; -- A deposit is one request's: the first that came with it from its requester to its provider alone.
CREATE VIEW escrows AS
SELECT coalesce((
    SELECT id FROM messages m JOIN transactions t ON t.seq = last_transaction
    WHERE escrow_address = e.address AND body_hash = request_hash AND signature = json_extract(e.transactions, '$[0]')
        AND m.sender = requester
        AND (SELECT group_concat(address) FROM parties WHERE message = m.seq AND received) = provider
    ORDER BY m.seq LIMIT 1
), e.address) AS id,
    e.address, generation, program, slot, state, requester, provider, arbiter, lower(hex(request_hash)) AS request_hash,
    max_lamports, deadline, review_seconds, ruling_seconds, charged_lamports, refunded_lamports, transactions
FROM claimed_escrows e JOIN programs ON programs.address = program AND slot > deployed_slot;

-- `Index.fill_in` makes the deals of what earlier versions stored, by the same code as for new mail.
