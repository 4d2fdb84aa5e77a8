"""The protocol's limits. Writers refuse to pass them and readers reject what does."""

MEMO_BYTES = 566
ENVELOPE_BYTES = 2 * 1024 * 1024
BODY_BYTES = ENVELOPE_BYTES + 128  # Room for the codec byte, the signature and the seal's tag.
NESTING = 64
# Without a ratio, one fee would buy two megabytes of a reader's disk and a second of its time.
EXPANSION_RATIO = 32
EXPANSION_FREE_BYTES = 4096
LAMPORTS = 2**63 - 1  # More than exist, and the most that SQLite holds.
LATEST_TIME = 2**37  # A year of four digits.
RECIPIENTS = 16
ID_CHARACTERS = 256


class Malformed(Exception):
    """Bytes that are not what they claim to be.

    Anyone can post them, so a reader records this and goes on.
    """
