"""Selling: it turns paid requests into calls of a handler, and answers or refunds each once.

A request goes through `memos`, `admission`, `runtime`, `handlers` and `replies`, in that order.

What a seller writes with:
    agent      `Agent`: declares services, and starts everything else here.
    job        `Job`, `Result` and `Quote`: what a handler is given, and what it gives back.
    refusals   `Refusal`, and the provider's own reasons for declining.
    exec       Any program as a handler.
    forward    An HTTP API as a handler.

Running jobs, with no knowledge of the chain:
    runtime    The main loop, which sees each job to its end, also after a restart.
    carrier    What that loop needs from whatever brings it requests.
    service    A service's terms, and calling its function with a request's parameters.
    admission  Whether a request pays enough, on terms that the provider accepts.
    turns      Which job starts next, and which one keeps crashing the provider.
    places     How many jobs run at once.
    run_times  How long each service takes, and which waiting jobs will be too late.
    handlers   Running a handler within its time, and deciding the answer and the charge.
    progress   Streaming pieces and notes while a job works.

Selling on the chain:
    memos      The carrier that reads requests from the index.
    replies    Sending answers, rejections and updates without losing money on fees.
    allowance  The daily limit on fees that are spent on strangers.
    advert     Adverts, and noticing another home that serves with the same key.
    hiring     What a job buys from other agents.
    bids       Bidding in other agents' auctions.
"""
