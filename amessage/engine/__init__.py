"""What moves messages between the chain and the stores.

Connecting:
    session         who a client is, where it connects, and which stores that means
    connection      the link to one cluster, which owns the reader, follower and outboxes
    settings        showing and changing a home's settings
    programs        which deployments of our on-chain programs a home trusts

Sending, in the order in which a message passes through:
    carriers        packing an envelope into the memos of transactions
    orders          carrying out an order, and finding what became of an earlier one
    outbox          sending each transaction until its fate is certain
    signing         signing what is ready, under a blockhash that ends in time
    outcomes        the errors for an order that did not go through

Reading:
    sync            catching up once, before something is read from the store
    follower        keeping the index current while someone waits on it
    reader          listing addresses, and storing what each transaction did
    prover          checking signatures on a second core, in `prover_process`
    lookout         when it is worth asking the node again
    accounts        reading accounts for many callers in one call
    adverts         reading the adverts of providers
    filters         the filters that listings of messages take

Tasks, threads and processes:
    supervisor      owning background tasks, so that no failure is lost
    background      a loop or a call that many callers share
    loop_thread     running asynchronous code for blocking callers
    guard           ending the programs that we start when we end
    commands        the commands with which other processes are started
"""
