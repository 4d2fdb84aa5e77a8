"""Finding sellers, buying from one, and work among several of them.

- `directory`: lists who sells what, and how each has treated us.
- `choosing`: picks the seller for a call, by the adverts.
- `call`: makes one purchase, from the advert to the result.
- `streams`: hands a call out as a stream, and cancels it if the buyer walks away.
- `auction`: gives subtasks to their lowest bidders.
- `vote`: asks named agents to choose, and counts their answers.
"""
