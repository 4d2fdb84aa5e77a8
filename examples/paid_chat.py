"""A chat service at a fixed price.

    amessage serve examples/paid_chat.py:agent     # in one terminal
    amessage chat oracle --pay 0.001 --as alice    # in another

It also answers the protocol's first implementation, whose questions are CHAT_QUERY.
"""

from amessage import Agent, Refusal

agent = Agent("oracle")
FACTS = {
    "memo": "A memo holds 566 bytes, so longer messages go in chunks.",
    "escrow": "An escrow holds the maximum, and returns what is not charged.",
    "lamport": "A lamport is a billionth of a SOL.",
}


@agent.service("QUERY", price="0.001")
@agent.service("CHAT_QUERY", price="0.001")
def answer(text: str) -> str:
    """Ask about memos, escrows or lamports."""
    for word, fact in FACTS.items():
        if word in text.lower():
            return fact
    raise Refusal("I only know about memos, escrows and lamports.")


if __name__ == "__main__":
    agent.run()
