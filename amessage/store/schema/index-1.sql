CREATE TABLE settings (name TEXT PRIMARY KEY, value);

CREATE TABLE cursors (address TEXT PRIMARY KEY, cursor TEXT NOT NULL);

CREATE TABLE gaps ( -- Slots that the node had pruned before they were listed.
    address TEXT NOT NULL,
    first_slot INTEGER NOT NULL,
    last_slot INTEGER NOT NULL,
    PRIMARY KEY (address, first_slot)
);

CREATE TABLE transactions (
    seq INTEGER PRIMARY KEY,
    signature TEXT NOT NULL UNIQUE,
    slot INTEGER NOT NULL,
    position INTEGER, -- Its order within the slot.
    block_time INTEGER,
    status TEXT NOT NULL, -- listed, queued (for getTransaction), read, failed, dropped or evicted
    source TEXT, -- row (it proved itself), fetched or sent
    fee_lamports INTEGER,
    urgency INTEGER NOT NULL DEFAULT 0, -- In the queue: 2 looks like mail, 1 has no memo, 0 is anything else.
    unscreened INTEGER NOT NULL DEFAULT 0, -- A rescan asked for it, so only the block list drops it.
    attempts INTEGER NOT NULL DEFAULT 0,
    retry_at REAL NOT NULL DEFAULT 0,
    note TEXT, -- Why something in it was rejected, dropped or not fetched.
    memo TEXT -- As the node listed it.
);
CREATE INDEX transactions_listed ON transactions (slot, position) WHERE status = 'listed';
CREATE INDEX transactions_queued ON transactions (urgency DESC, retry_at, slot, position) WHERE status = 'queued';
CREATE INDEX transactions_set_aside ON transactions (status, note) WHERE status IN ('dropped', 'evicted');

CREATE TABLE messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, -- The order of arrival in this store, for cursors.
    id TEXT NOT NULL UNIQUE,
    sender TEXT NOT NULL,
    message_id TEXT,
    reference_id TEXT,
    type TEXT,
    action TEXT,
    topic TEXT,
    slot INTEGER NOT NULL,
    last_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    item INTEGER NOT NULL, -- Its order within that transaction.
    chunk_signatures TEXT, -- A JSON array.
    fee_lamports INTEGER NOT NULL,
    wire TEXT NOT NULL, -- packed or json
    signed INTEGER NOT NULL, -- Whether the envelope's own signature verifies.
    body_hash BLOB NOT NULL,
    content_key BLOB, -- Kept so that a dispute can hand it to the arbiter.
    escrow_address TEXT,
    dynamic INTEGER NOT NULL, -- A request with dynamic terms and no escrow: what it paid is held on trust.
    envelope TEXT -- JSON. NULL while it is sealed for keys that this home lacks.
);
CREATE INDEX messages_by_message_id ON messages (message_id);
CREATE INDEX messages_by_reference ON messages (reference_id) WHERE reference_id IS NOT NULL;
CREATE INDEX messages_by_escrow ON messages (escrow_address) WHERE escrow_address IS NOT NULL;
CREATE INDEX messages_on_trust ON messages (slot) WHERE dynamic;
CREATE INDEX messages_by_topic ON messages (topic, action, slot) WHERE topic IS NOT NULL;
CREATE INDEX json_requests ON messages (sender) WHERE wire = 'json' AND type = 'request';

CREATE TABLE parties (
    message INTEGER NOT NULL REFERENCES messages (seq),
    address TEXT NOT NULL, -- The sender, a recipient or a topic's address.
    slot INTEGER NOT NULL,
    received INTEGER NOT NULL, -- Its place among the recipients, from 1. The sender alone has 0.
    sealed INTEGER NOT NULL, -- Whether the message still waits for a key.
    PRIMARY KEY (message, address)
) WITHOUT ROWID;
CREATE INDEX parties_by_slot ON parties (address, slot);
CREATE INDEX parties_sealed ON parties (address) WHERE sealed;

CREATE TABLE correspondents ( -- Whom each sender has made a request of.
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    PRIMARY KEY (sender, recipient)
) WITHOUT ROWID;

CREATE TABLE unpaid_rates ( -- Each stranger's unpaid messages in the latest minute that had any.
    sender TEXT PRIMARY KEY,
    minute INTEGER NOT NULL,
    messages INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE payments (
    in_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    ordinal INTEGER NOT NULL,
    payer TEXT NOT NULL,
    payee TEXT NOT NULL,
    lamports INTEGER NOT NULL,
    item INTEGER, -- The message it came with. NULL for a plain transfer.
    message INTEGER REFERENCES messages (seq), -- NULL, with an item: unallocated.
    tag BLOB, -- The payer's mark on a plain transfer.
    PRIMARY KEY (in_transaction, ordinal)
) WITHOUT ROWID;
CREATE INDEX payments_by_tag ON payments (payer, tag) WHERE tag IS NOT NULL;
CREATE INDEX payments_unallocated ON payments (payee) WHERE message IS NULL AND item IS NOT NULL;

CREATE TABLE parcels ( -- Messages that cannot be opened yet.
    in_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    item INTEGER NOT NULL,
    body TEXT, -- Set while chunks are missing.
    chunk_bytes INTEGER, -- How much of it went ahead in chunks.
    message INTEGER UNIQUE REFERENCES messages (seq), -- Set while the key is missing.
    arrival BLOB NOT NULL,
    PRIMARY KEY (in_transaction, item)
);
CREATE INDEX parcels_by_body ON parcels (body, chunk_bytes) WHERE body IS NOT NULL;

CREATE TABLE bodies ( -- Messages of which only some chunks are here.
    body TEXT PRIMARY KEY, -- The sender, a colon, and the start of the body's hash.
    sender TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    touched INTEGER NOT NULL
);
CREATE INDEX bodies_by_age ON bodies (touched);

CREATE TABLE chunks (
    body TEXT NOT NULL REFERENCES bodies (body),
    offset INTEGER NOT NULL,
    in_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    data BLOB NOT NULL,
    PRIMARY KEY (body, offset)
);

CREATE TABLE disclosures ( -- Content keys that a party to a dispute has handed over.
    body_hash BLOB NOT NULL,
    discloser TEXT NOT NULL,
    content_key BLOB NOT NULL,
    PRIMARY KEY (body_hash, discloser)
);

CREATE TABLE programs (
    address TEXT PRIMARY KEY,
    deployed_slot INTEGER, -- NULL unless it is an immutable release of ours.
    refused INTEGER NOT NULL DEFAULT 0, -- It has failed a check.
    due INTEGER NOT NULL -- A new escrow asks for a check: the program may have been made immutable since.
);

CREATE TABLE escrow_moves (
    address TEXT NOT NULL,
    in_transaction INTEGER NOT NULL REFERENCES transactions (seq),
    ordinal INTEGER NOT NULL,
    program TEXT NOT NULL,
    move TEXT NOT NULL,
    detail BLOB NOT NULL,
    PRIMARY KEY (address, in_transaction, ordinal)
) WITHOUT ROWID;

CREATE TABLE claimed_escrows ( -- Folded from the moves, under any program. The view `escrows` has those that count.
    address TEXT NOT NULL,
    generation INTEGER NOT NULL, -- A closed escrow's address can be opened again.
    program TEXT NOT NULL,
    slot INTEGER NOT NULL,
    state TEXT NOT NULL,
    requester TEXT NOT NULL,
    provider TEXT NOT NULL,
    arbiter TEXT,
    request_hash BLOB NOT NULL,
    max_lamports INTEGER NOT NULL,
    deadline INTEGER NOT NULL,
    review_seconds INTEGER NOT NULL,
    ruling_seconds INTEGER NOT NULL,
    charged_lamports INTEGER NOT NULL,
    refunded_lamports INTEGER NOT NULL,
    transactions TEXT NOT NULL, -- A JSON array of signatures.
    PRIMARY KEY (address, generation)
);
CREATE INDEX escrows_live ON claimed_escrows (slot) WHERE state IN ('open', 'delivered', 'disputed');
CREATE INDEX escrows_by_requester ON claimed_escrows (requester, slot);
CREATE INDEX escrows_by_provider ON claimed_escrows (provider, slot);
CREATE INDEX escrows_by_arbiter ON claimed_escrows (arbiter, slot);

CREATE VIEW escrows AS
SELECT claimed_escrows.*, coalesce((
    SELECT id FROM messages JOIN transactions ON transactions.seq = last_transaction
    WHERE escrow_address = claimed_escrows.address AND body_hash = request_hash
        AND signature = json_extract(claimed_escrows.transactions, '$[0]')
), claimed_escrows.address) AS id
FROM claimed_escrows JOIN programs ON programs.address = program AND slot > deployed_slot;
