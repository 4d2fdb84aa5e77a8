ALTER TABLE jobs RENAME COLUMN start_by TO finish_by;
ALTER TABLE jobs ADD COLUMN buyer TEXT NOT NULL DEFAULT ''; -- Buyers take turns.
ALTER TABLE jobs ADD COLUMN action TEXT;
ALTER TABLE jobs ADD COLUMN running INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN runs INTEGER NOT NULL DEFAULT 0; -- All its starts. `starts` leaves out those that a clean stop ended.
ALTER TABLE jobs ADD COLUMN streamed_lamports INTEGER NOT NULL DEFAULT 0; -- What the pieces that were sent are worth.
CREATE INDEX jobs_in_line ON jobs (provider, buyer, rank DESC, seq) WHERE state = 'waiting' AND NOT running AND retry_at = 0;
CREATE INDEX jobs_postponed ON jobs (provider, retry_at) WHERE state = 'waiting' AND retry_at > 0;

CREATE INDEX orders_given_up ON orders (signer, key) WHERE state IN ('cancelled', 'failed');
