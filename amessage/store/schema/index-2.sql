-- How far each address has been read, for the lag.
ALTER TABLE cursors ADD COLUMN read_at REAL;
ALTER TABLE cursors ADD COLUMN read_slot INTEGER;

ALTER TABLE transactions ADD COLUMN fee_payer TEXT;
-- What can have moved lamports in it: transfers (and nothing else), escrow, rent (a space or a deployment) or other.
ALTER TABLE transactions ADD COLUMN effects TEXT;
CREATE INDEX transactions_by_time ON transactions (block_time, slot);

CREATE TABLE entries ( -- Each address's transactions.
    address TEXT NOT NULL,
    slot INTEGER NOT NULL,
    in_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    lamports_before INTEGER, -- Its balance, where the transaction was fetched.
    lamports_after INTEGER,
    PRIMARY KEY (address, slot, in_transaction)
) WITHOUT ROWID;

ALTER TABLE messages ADD COLUMN terms TEXT; -- free, fixed or dynamic
ALTER TABLE messages ADD COLUMN status TEXT; -- A request's: unanswered, answered or refunded. Else content.status.

CREATE TABLE kinds ( -- Each mix of filterable values that an address's mail has. '' stands for none.
    id INTEGER PRIMARY KEY,
    address TEXT NOT NULL,
    direction TEXT NOT NULL, -- sent, received or both
    type TEXT NOT NULL,
    action TEXT NOT NULL,
    terms TEXT NOT NULL,
    status TEXT NOT NULL,
    broadcast INTEGER NOT NULL,
    opens INTEGER NOT NULL, -- It refers to no other message.
    least_lamports INTEGER NOT NULL, -- The amount, cut to its first four bits.
    UNIQUE (address, direction, type, action, terms, status, broadcast, opens, least_lamports)
);

-- Only a query that repeats this condition can use it. The planner would take it for "one row an address" in any join.
DROP INDEX parties_by_slot;
CREATE INDEX parties_by_slot ON parties (address, slot) WHERE received >= 0;
ALTER TABLE parties ADD COLUMN sender TEXT;
ALTER TABLE parties ADD COLUMN lamports INTEGER NOT NULL DEFAULT 0; -- Paid, deposited or charged. A recipient's own share.
ALTER TABLE parties ADD COLUMN kind INTEGER REFERENCES kinds (id);

CREATE VIEW message_words AS -- What a search looks through.
SELECT seq, (
    SELECT group_concat(atom, ' ') FROM json_tree(envelope)
    WHERE type IN ('text', 'integer', 'real') AND key IS NOT 'base64' AND path != '$.content.compensation'
        AND fullkey != '$.content.status' AND (path GLOB '$.content*' OR path = '$.error' OR fullkey = '$.topic')
) AS words FROM messages WHERE envelope IS NOT NULL;
CREATE VIRTUAL TABLE messages_fts USING fts5 (words, content='', columnsize=0, tokenize='unicode61 remove_diacritics 2');

DROP VIEW escrows; -- Datasette cannot show a view that has a blob.
CREATE VIEW escrows AS
SELECT coalesce((
    SELECT id FROM messages JOIN transactions ON transactions.seq = last_transaction
    WHERE escrow_address = e.address AND body_hash = request_hash AND signature = json_extract(e.transactions, '$[0]')
), e.address) AS id,
    e.address, generation, program, slot, state, requester, provider, arbiter, lower(hex(request_hash)) AS request_hash,
    max_lamports, deadline, review_seconds, ruling_seconds, charged_lamports, refunded_lamports, transactions
FROM claimed_escrows e JOIN programs ON programs.address = program AND slot > deployed_slot;

CREATE VIEW mail AS -- Each message as people read it.
SELECT m.seq, id, datetime(block_time, 'unixepoch') AS utc_time, m.sender,
    (SELECT group_concat(address, ' ') FROM parties WHERE message = m.seq AND received) AS recipients,
    topic, type, action, terms, m.status,
    (SELECT lamports FROM parties WHERE message = m.seq AND address = m.sender) AS lamports,
    coalesce(
        json_extract(envelope, '$.content.parameters.text'), json_extract(envelope, '$.content.result'),
        json_extract(envelope, '$.content.text'), json_extract(envelope, '$.content.parameters.query'),
        json_extract(envelope, '$.content.response.answer'), json_extract(envelope, '$.error.description')
    ) AS text,
    signature
FROM messages m JOIN transactions t ON t.seq = last_transaction;

CREATE VIEW unanswered AS SELECT * FROM mail WHERE type = 'request' AND status = 'unanswered';

CREATE VIEW money AS -- What messages paid, and what closed escrows charged.
SELECT datetime(block_time, 'unixepoch') AS utc_time, payer, payee, lamports, signature
FROM payments JOIN transactions ON seq = in_transaction WHERE item IS NOT NULL
UNION ALL
SELECT datetime(block_time, 'unixepoch'), requester, provider, charged_lamports, signature
FROM escrows JOIN transactions t ON signature = json_extract(escrows.transactions, '$[#-1]')
WHERE state NOT IN ('open', 'delivered', 'disputed') AND charged_lamports > 0;

CREATE VIEW money_by_peer AS
SELECT payer, payee, count(*) AS payments, sum(lamports) AS lamports FROM money GROUP BY payer, payee;

CREATE VIEW money_by_day AS
SELECT date(utc_time) AS utc_day, payer, payee, count(*) AS payments, sum(lamports) AS lamports FROM money GROUP BY 1, 2, 3;

-- The rest fills all that in for what version 1 stored.

UPDATE messages SET
    terms = (
        SELECT substr(substr(atom, 1, instr(atom || ':', ':') - 1), 1, 256)
        FROM json_each(envelope, '$.content.compensation') WHERE key = 'terms' AND json_each.type = 'text'
    ),
    status = CASE
        WHEN type IS NOT 'request' THEN (
            SELECT substr(atom, 1, 256) FROM json_each(envelope, '$.content') WHERE key = 'status' AND json_each.type = 'text'
        )
        WHEN EXISTS (
            SELECT 1 FROM messages a
            JOIN parties asked ON asked.message = messages.seq AND asked.address = a.sender AND asked.received
            JOIN parties told ON told.message = a.seq AND told.address = messages.sender AND told.received
            WHERE a.reference_id = messages.message_id AND a.type IN ('response', 'completion', 'error', 'quote')
        ) THEN 'answered'
        WHEN EXISTS (
            SELECT 1 FROM claimed_escrows WHERE address = escrow_address AND request_hash = body_hash AND state = 'refunded'
        ) THEN 'refunded'
        ELSE 'unanswered'
    END;

UPDATE parties SET sender = m.sender, lamports = coalesce((
    SELECT sum(lamports) FROM payments
    WHERE in_transaction = m.last_transaction AND message = m.seq AND parties.address IN (payer, payee)
), 0) + coalesce((
    SELECT CASE WHEN request_hash = m.body_hash THEN max_lamports WHEN provider = m.sender THEN charged_lamports END
    FROM claimed_escrows e JOIN transactions t ON t.seq = m.last_transaction AND instr(e.transactions, t.signature)
    WHERE e.address = m.escrow_address
), 0)
FROM messages m WHERE m.seq = parties.message;

CREATE TEMP VIEW sorted_parties AS
SELECT message, address, iif(NOT received, 'sent', iif(address = m.sender, 'both', 'received')) AS direction,
    coalesce(type, '') AS type, substr(coalesce(action, ''), 1, 256) AS action, coalesce(terms, '') AS terms,
    coalesce(status, '') AS status, topic IS NOT NULL AS broadcast, reference_id IS NULL AS opens,
    (
        WITH cut(bits) AS (SELECT 0 UNION ALL SELECT bits + 1 FROM cut WHERE lamports >> bits > 15)
        SELECT lamports >> max(bits) << max(bits) FROM cut
    ) AS least_lamports
FROM parties JOIN messages m ON m.seq = message;
INSERT INTO kinds
SELECT DISTINCT NULL, address, direction, type, action, terms, status, broadcast, opens, least_lamports FROM sorted_parties;
UPDATE parties SET kind = (
    SELECT id FROM sorted_parties s NATURAL JOIN kinds WHERE s.message = parties.message AND s.address = parties.address
);
DROP VIEW sorted_parties;
CREATE INDEX parties_by_kind ON parties (kind, slot, lamports);
CREATE INDEX parties_by_sender ON parties (sender, kind, slot, lamports) WHERE received;

INSERT INTO messages_fts (rowid, words) SELECT seq, words FROM message_words;
INSERT INTO settings SELECT 'filed_through', coalesce(max(seq), 0) FROM messages;
INSERT INTO settings SELECT 'messages', count(*) FROM messages;

-- A transaction that proved itself, or that we sent, has one payer and only the instructions that we store.
UPDATE transactions SET fee_payer = known.payer, effects = 'transfers' FROM (
    SELECT last_transaction AS seq, sender AS payer FROM messages
    UNION SELECT t.seq, sender FROM messages, json_each(chunk_signatures) JOIN transactions t ON signature = value
    UNION SELECT in_transaction, payer FROM payments WHERE length(tag)
) AS known WHERE known.seq = transactions.seq AND source != 'fetched';
UPDATE transactions SET effects = 'escrow' WHERE seq IN (SELECT in_transaction FROM escrow_moves) AND effects IS NOT NULL;
-- Version 1 did not note whose history listed a row. One that may be anyone's is everyone's, until it is fetched.
INSERT INTO entries
SELECT address, slot, seq, NULL, NULL FROM transactions JOIN (
    SELECT seq, fee_payer AS address FROM transactions WHERE fee_payer IS NOT NULL
    UNION SELECT in_transaction, payer FROM payments
    UNION SELECT in_transaction, payee FROM payments
    UNION SELECT t.seq, party.value FROM claimed_escrows e, json_each(json_array(requester, provider)) party,
        json_each(e.transactions) moved JOIN transactions t ON signature = moved.value
    UNION SELECT seq, address FROM transactions, cursors WHERE effects IS NULL
) USING (seq);
