"""Threads as a listing gives them, and sums that are kept."""

import random
from contextlib import closing
from itertools import islice

import pytest
from benchmarks.large_store import fill
from solders.pubkey import Pubkey

from amessage.store.index import LAST, Index, accounts, subtotals, threads, words
from amessage.store.index.accounts import Flows, Period
from amessage.store.index.selecting import Selection

ME = Pubkey(bytes(range(32)))


@pytest.fixture
def index(tmp_path):
    with closing(Index(tmp_path, "genesis")) as opened:
        yield opened


@pytest.mark.parametrize(
    "filters", [{}, {"after": 0}, {"opens": True, "action": "QUERY"}, {"words": "the"}], ids=str
)
async def test_pages_hold_each_thread_once_at_its_latest_message(pair, filters):
    alice, bob = pair
    dice, sent = random.Random(1), []
    for number in range(24):
        reference = dice.choice(sent).message_id if sent and dice.random() < 0.6 else None
        sent.append(await alice.send(bob.address, f"the {number}", reference=reference))
    await alice.sync()
    index, selection = (await alice.link()).index, Selection([alice.address], **filters)
    whole = list(threads.select(index, selection))
    assert sorted(seq for _, thread in whole for seq in thread.seqs) == list(range(1, 25))
    assert [seq for seq, _ in whole] == sorted(
        (max(each.seqs) for _, each in whole), reverse="after" not in filters
    )

    paged, cursor = [], {}
    while page := list(
        islice(threads.select(index, Selection([alice.address], **filters | cursor)), 2)
    ):
        paged += page
        cursor = {"after" if "after" in filters else "before": page[-1][0]}
    assert paged == whole


def test_a_long_period_is_added_up_once_and_a_change_costs_one_stretch(index):
    fill(index, ME, [Pubkey.new_unique() for _ in range(5)], 4500, random.Random(0))
    period = Period(str(ME), 0, LAST)

    def stretches_worked_out():
        parts = list(subtotals.stretches(index, period, ()))
        assert sum((flows for flows, _ in parts), Flows()) == accounts.books(index, period).total
        return sum(took_work for _, took_work in parts)

    assert [stretches_worked_out(), stretches_worked_out()] == [5, 1]
    index.add_balances(
        index.row("SELECT * FROM transactions WHERE seq = 1500"), {str(ME): (0, 12345)}
    )
    assert [stretches_worked_out(), stretches_worked_out()] == [2, 1]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("会議", "会議"),
        ("か", None),
        ("서울", "서울"),
        ("ภาษา", "ภาษา"),
        ("naive", "Naïve"),
        ('"b c" zzz*', "b, c"),
        ("xyl*", "xylem"),
    ],
)
async def test_words_of_any_script_are_found_with_their_passage(pair, typed, found):
    alice, bob = pair
    text = "明日は会議があります。서울에서 ภาษาไทย abc Naïve b, c zzzz xylem"
    await alice.send(bob.address, text)
    index = (await alice.link()).index
    passages = [words.passage(index, each.seq, "", typed) for each in await alice.search(typed)]
    assert [each.match for each in passages] == ([found] if found else [])


def test_an_older_index_finds_unspaced_words_after_its_migration(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.large_store.PARAGRAPHS", ["東京で会議", "plain"])
    older = type("Older", (Index,), {"version": 3, "functions": ()})(tmp_path, "genesis")
    with closing(older):
        older._connection.create_function("spaced", 1, lambda text: text)
        fill(older, ME, [Pubkey.new_unique()], 20, random.Random(0))
        count = older.value("SELECT count(*) FROM messages WHERE envelope LIKE '%会議%'")
    with closing(Index(tmp_path, "genesis")) as index:
        found = index.value("SELECT count(*) FROM messages_fts(?)", [words.full_text_query("会議")])
        assert found == count > 0
        assert index.value("SELECT count(*) FROM messages_fts('東京で会議')") == 0
