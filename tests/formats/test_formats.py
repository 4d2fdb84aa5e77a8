"""Homes that earlier releases wrote still open, whole, and their schemas serve ordinary tools."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
import sqlite_utils
from datasette.app import Datasette

from amessage import AsyncClient, Home
from amessage.store import backups
from amessage.store.index import LAST, Index, accounts, filing
from amessage.store.journal import Journal
from amessage.store.journal.jobs import Jobs
from tests.support import ROOT, blocks

RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=RELEASES)
async def kept(request, tmp_path):
    """A client on a restored home, and what that release showed."""
    backups.restore(Home(tmp_path), Path(__file__).with_name(f"{request.param}.zip"))
    shown = json.loads(Path(__file__).with_name(f"{request.param}.json").read_text())
    async with AsyncClient(home=tmp_path) as client:
        yield client, shown


def schema(index):
    return sorted(map(tuple, index.rows("SELECT type, name, sql FROM sqlite_schema")))


async def test_its_mail_is_whole_and_filed_as_new_mail_is(kept, tmp_path):
    client, shown = kept

    async def gists(**filters):
        return [
            each.gist[:12] for each in await client.history(genesis=shown["genesis"], **filters)
        ]

    history = [each.to_json() for each in await client.history(genesis=shown["genesis"])]
    assert [
        {name: now[name] for name in then}
        for now, then in zip(history, shown["history"], strict=True)
    ] == shown["history"]
    assert await gists(status="unanswered") == ["On trust", "To both"] and await gists(
        status="refunded"
    ) == ["Never mind"]
    assert await gists(terms="fixed", direction="sent", min_amount="0.004", max_amount="0.004") == [
        "To both"
    ]
    assert (
        await gists(type="response", min_amount="0.004") == ['{"stripes": ']
        and len(await gists(since="2020-01-01")) == 8
    )
    assert [
        each.type for each in await client.search("zebra report", genesis=shown["genesis"])
    ] == ["request"]

    deals = await client.deals(genesis=shown["genesis"])
    assert [
        (deal.funding, deal.state, deal.charged, deal.returned, deal.held) for deal in deals
    ] == [
        ("fixed", "answered", 10**6, 0, 0),
        ("escrow", "answered", 4 * 10**6, 6 * 10**6, 0),
        ("escrow", "expired", 0, 2 * 10**7, 0),
        ("trust", "open", 0, 0, 5 * 10**6),
        *[("fixed", "open", 2 * 10**6, 0, 0)] * 2,
    ]

    index = client.index_of(shown["genesis"])
    index.check()
    assert index.count() == index.value("SELECT count(*) FROM messages") == 9
    filed = index.rows("SELECT lamports, least_lamports FROM parties JOIN kinds ON id = kind")
    assert len(filed) == 19 and all(
        filing.least_lamports(lamports) == least for lamports, least in filed
    )
    total = accounts.books(index, accounts.Period(client.address, 0, LAST)).total
    assert total.change_lamports == shown["lamports"]
    (tmp_path / "new").mkdir()
    with (
        closing(Index(tmp_path / "new", "genesis")) as new,
        closing(Journal(index.path.parent, shown["genesis"])) as journal,
    ):
        assert schema(index) == schema(new)
        assert journal.value("SELECT count(*) FROM orders WHERE state = 'sent'") == 5


async def test_the_schema_is_documented_and_opens_in_sqlite_utils_and_datasette(kept):
    client, shown = kept
    path = client.index_of(shown["genesis"]).path
    with closing(sqlite_utils.Database(path)) as database:
        names = [
            name
            for name in database.table_names() + database.view_names()
            if not re.match("sqlite_|messages_fts_", name)
        ]
        answers = [list(database.query(query)) for query in blocks("docs/api.md", "sql")]
        assert (
            all(answers)
            and sum(row["lamports"] for row in database["money_by_peer"].rows) == 14 * 10**6
        )
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs/api.md").read_text()] == []
    site = Datasette([str(path)])
    for name in set(names) - {"messages_fts"}:
        assert (await site.client.get(f"/index/{name}")).status_code == 200, name


def test_todays_formats_are_among_them():
    assert (
        json.loads(Path(__file__).with_name(f"{RELEASES[-1]}.json").read_text())["format"]
        == Index.version
    )


def test_a_job_that_waited_in_an_older_journal_is_still_taken(tmp_path):
    with closing(type("Older", (Journal,), {"version": 2})(tmp_path, "cluster")) as older:
        older.run(
            "INSERT INTO jobs VALUES (1, 'seller', 'job', 'waiting', 13, 99, 0, 1, 1, 0, NULL)"
        )
    with closing(Journal(tmp_path, "cluster")) as journal:
        jobs = Jobs(journal, "seller")
        assert (jobs.queued(), jobs.crashes("job")) == ([("job", None, 99)], 1)
        assert [jobs.take_next(line) for line in jobs.lines()] == ["job"]
