"""A ride: a quote, a deposit, updates on the way, a refund for the shorter route, and a rating.

amessage serve examples/ride_booking.py:agent    # in one terminal
python examples/ride_booking.py                  # in another, as alice
"""

import math

from amessage import Agent, Client, Job, Quote, Result, Sol

Point = tuple[float, float]
PER_BLOCK = Sol("0.0005")

agent = Agent("taxi")


def fare(pickup: Point, destination: Point) -> Quote:
    """Along the streets, which is the worst case."""
    blocks = math.ceil(abs(pickup[0] - destination[0]) + abs(pickup[1] - destination[1]))
    return Quote(PER_BLOCK * blocks, expires="2m", details={"blocks": blocks})


@agent.service("RIDE", quote=fare)
async def ride(job: Job, pickup: Point, destination: Point) -> Result:
    """A ride across town."""
    await job.update("The driver is on the way.")
    await job.update("Picked up, and taking the diagonal.")
    blocks = math.ceil(math.dist(pickup, destination))
    return Result(f"Arrived after {blocks} blocks.", charge=PER_BLOCK * blocks, type="completion")


if __name__ == "__main__":
    with Client("alice") as alice:
        offer = alice.request(
            "taxi", "RIDE", {"pickup": [0, 0], "destination": [3, 4]}, terms="dynamic:distance"
        ).response
        print(f"Quoted {offer.quote.price} SOL.")
        trip = alice.outcome(alice.accept(offer), on_update=lambda update: print(update.text))
        print(f"{trip.result} Charged {trip.charged} SOL, and {trip.refunded} SOL came back.")
        alice.reply(trip.response, "Smooth ride.", rating=5)
