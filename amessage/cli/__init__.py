"""The command line: it parses, calls the SDK and prints.

The commands, by module:

    accounts     keys, config, address, contacts, topics
    buying       call, cancel
    care         doctor, backup, restore
    chatting     chat
    deals        deals
    escrows      escrow, programs
    listing      inbox, history, search, thread
    locks        lock
    mcp          mcp
    money        balance, airdrop, transfer, budget, owed, unallocated
    reading      show, sign, verify
    sending      send, accept, wait, reply, broadcast, outbox
    spaces       space, agent, shell-lib
    state        state
    statement    statement
    status       status
    tasks        task
    trading      serve, services, auction, vote

What they share:

    main         the `amessage` program: finds the command, and turns errors into exit codes
    base         the options that every command takes, and how a command is declared
    inputs       arguments that several commands take, and reading text and JSON
    render       results as text for people
    formats      listings as JSON, JSON Lines or CSV
    progress     the progress bar of a long send
    terminal     standard output, standard error and signals

What the bash library, agent_comm.sh, runs:

    shell        its `agent_*` functions
    json_object  its `json_object` function
"""
