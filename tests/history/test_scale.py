"""Work is counted in SQLite's own steps, so this needs no clock."""

import random

from benchmarks import large_store
from solders.pubkey import Pubkey


async def test_a_page_a_thread_and_filing_take_no_more_steps_in_a_larger_store(agents):
    async def steps_with(count):
        [me], chance, steps = await agents(f"me{count}", sol=0), random.Random(0), {}
        index, peers = (await me.link()).index, [Pubkey(chance.randbytes(32)) for _ in range(8)]

        def count_as(label):
            steps[label] = 0

            def tick():
                steps[label] += 1

            index._connection.set_progress_handler(tick, 100)

        count_as("filing")
        large_store.fill(index, me.identity.key.pubkey(), peers, count, chance, usual_share=1)
        steps["filing"] = steps["filing"] * 100 // count
        for label, filters in large_store.questions(list(map(str, peers)), count // 2).items():
            count_as(label)
            await me.history(offline=True, limit=5, **filters)
        count_as("deals with the main peer")
        await me.deals(offline=True, limit=5, peer=str(peers[0]))
        count_as("thread")
        [found] = await me.search(large_store.RARE_WORD, offline=True)
        await me.thread(found.id, offline=True)
        return steps

    small, large = await steps_with(1000), await steps_with(8000)
    assert {
        label: (small[label], steps)
        for label, steps in large.items()
        if steps > 1.5 * small[label] + 10
    } == {}
