"""Writing, sending and reading messages, and waiting for their answers.

Sending takes two steps. A `plan_` function makes an order and sends nothing; `post` carries it out.

- `compose`: turns a text, parameters and files into an envelope's fields.
- `send`: plans a request or a broadcast, with its deadline and escrow.
- `offers`: refuses a request that its seller's advert shows would be declined.
- `reply`: plans an answer, a rejection, a quote, a rating, or the return of a stray payment.
- `post`: tells a repeat from a new message, and sends an order.
- `inbox`: lists, searches and follows stored mail.
- `waiting`: follows the replies to one request as they come.
- `answers`: waits for an answer and its price, takes up a quote, and shows a thread.
- `acks`: tells a sender that its message arrived.
- `cancel`: asks a seller to stop.
- `dispute`: takes a delivery to its arbiter.
- `signing`: signs and verifies an envelope away from the chain.
"""
