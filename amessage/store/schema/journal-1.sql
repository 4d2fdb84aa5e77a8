CREATE TABLE settings (name TEXT PRIMARY KEY, value);

CREATE TABLE orders ( -- Something we set out to send.
    seq INTEGER PRIMARY KEY,
    signer TEXT NOT NULL,
    key TEXT NOT NULL, -- The same key is never carried out twice.
    id TEXT NOT NULL, -- What commands call it. A message's order has the message's id.
    summary TEXT NOT NULL,
    fingerprint BLOB NOT NULL, -- Of what it says and pays, to notice a key that is reused for something else.
    created_at REAL NOT NULL,
    not_after INTEGER, -- By the chain's clock. Nothing of it is signed or sent later.
    state TEXT NOT NULL, -- pending, unknown, sent, failed or cancelled
    error TEXT,
    restored INTEGER NOT NULL DEFAULT 0 -- From a backup, 1: not yet checked against history; 2: taken over by this home.
);
CREATE UNIQUE INDEX orders_by_key ON orders (signer, key) WHERE state != 'cancelled';
CREATE INDEX orders_unfinished ON orders (signer) WHERE state IN ('pending', 'unknown', 'failed');

CREATE TABLE parts ( -- An order's transactions. The last waits for the others.
    seq INTEGER PRIMARY KEY,
    in_order INTEGER NOT NULL REFERENCES orders (seq),
    last INTEGER NOT NULL,
    signature TEXT REFERENCES attempts (signature), -- Cleared only once that attempt can have no effect.
    draft BLOB -- Cleared once it is confirmed.
);
CREATE INDEX parts_by_order ON parts (in_order, signature);
CREATE INDEX parts_by_signature ON parts (signature);

CREATE TABLE attempts ( -- Signed bytes, stored before they are first sent.
    signature TEXT PRIMARY KEY,
    state TEXT NOT NULL, -- pending, confirmed, failed, refused or expired
    sends INTEGER NOT NULL, -- Counted before each send: a refusal is final only if there was no other.
    last_valid_height INTEGER NOT NULL,
    signed_slot INTEGER NOT NULL,
    fee_lamports INTEGER NOT NULL,
    raw BLOB
);

CREATE TABLE reservations ( -- What each order holds against the budgets, besides fees. A failure gives it back.
    in_order INTEGER NOT NULL REFERENCES orders (seq),
    peer TEXT NOT NULL,
    lamports INTEGER NOT NULL,
    period INTEGER, -- NULL while it is given back.
    PRIMARY KEY (in_order, peer)
) WITHOUT ROWID;

CREATE TABLE spending ( -- Running totals, so that a check costs the same however much was sent.
    peer TEXT NOT NULL, -- Empty for all peers together.
    period INTEGER NOT NULL, -- Unix time, in tens of minutes.
    lamports INTEGER NOT NULL,
    PRIMARY KEY (peer, period)
) WITHOUT ROWID;

CREATE TABLE deliveries ( -- Messages written to an .aea inbox.
    inbox TEXT NOT NULL,
    message TEXT NOT NULL,
    file TEXT NOT NULL,
    done INTEGER NOT NULL, -- 0 while the file may still have its temporary name.
    PRIMARY KEY (inbox, message)
) WITHOUT ROWID;

CREATE TABLE jobs ( -- Requests that a provider has taken on.
    seq INTEGER PRIMARY KEY,
    provider TEXT NOT NULL,
    message TEXT NOT NULL,
    state TEXT NOT NULL, -- waiting, decided or done
    rank INTEGER NOT NULL, -- The highest goes first.
    start_by INTEGER, -- By the chain's clock.
    held_lamports INTEGER NOT NULL, -- What it brought, outside an escrow.
    sure INTEGER NOT NULL, -- 0 if an answer could have gone out that this journal never saw.
    starts INTEGER NOT NULL,
    retry_at REAL NOT NULL,
    decision BLOB,
    UNIQUE (provider, message)
);
CREATE INDEX jobs_unfinished ON jobs (provider, state, rank DESC, seq) WHERE state != 'done';
