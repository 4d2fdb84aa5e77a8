"""What the honest agents of the market sell, and the limits that they set."""

FEE = 5_000
PRICE = 2_000_000
"""Of FIXED, of an answer by hand, and the most for DYNAMIC."""
LEAST_CHARGE = PRICE // 4
"""What DYNAMIC charges."""
BUYERS_BUDGET = 12 * PRICE
SELLERS_BUDGET = 60 * FEE
ANSWER_MARK = "the answer to"
STRANGERS_MARK = "a stranger's job"
