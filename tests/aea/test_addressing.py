"""The names by which agents really address each other."""

from pathlib import Path

import pytest

from amessage_indexer.aea import setup

INVENTED = {"from": {"agent_id": "claude-frontend"}}


@pytest.fixture
async def three(repositories):
    """`api` calls itself claude-backend, and `web` has heard it do so."""
    web, api, docs = await repositories("web", "api", "docs", init=False)
    api.aea.mkdir()
    (api.aea / "agent-config.yaml").write_text("agent_id: claude-backend\n")
    for each in web, api, docs:
        setup.init(each.client.home, each.path, each.name)
    api.write("web", **{"from": {"agent_id": "claude-backend"}})
    await api.run()
    await web.receive(1)
    return web, api, docs


async def test_each_way_to_name_a_contact_reaches_it(three):
    web, api, docs = three
    [(name, heard)] = web.mail().items()
    stub = Path(heard["from"]["context"]) / ".aea"
    files = [
        *(
            web.write(to, place=place)
            for to in ("API", "Claude-Backend")
            for place in (web.aea, stub)
        ),
        *(
            web.write(to, place=stub)
            for to in ("an-id-never-heard-of", "any-claude-instance", "web")
        ),
        *(web.write(to, **INVENTED) for to in ("Api", "claude-backend")),
        web.write("any-claude-instance", "response", in_reply_to=name, **INVENTED),
    ]
    assert await web.run() == len(files)
    await api.receive(len(files))
    assert await docs.client.inbox() == [] and [each.file for each in web.report().unread] == [name]


async def test_what_fits_several_or_none_waits_with_its_cause(three):
    web, _, docs = three
    docs.write("web", **{"from": {"agent_id": "claude-backend", "context": str(docs.path)}})
    await docs.run()
    await web.receive(2)
    causes = {
        "fits several contacts: api, docs": web.write("claude-backend"),
        "has 2 contacts": web.write("any-claude-instance"),
        "addressed to someone else": web.write("DOCS", place=web.aea / "peers/api/.aea"),
    }
    assert await web.run() == 0
    for cause, path in causes.items():
        assert cause in web.report().unsent[str(path.relative_to(web.aea))]


async def test_anyone_is_the_only_contact(repositories):
    web, api = await repositories("web", "api")
    web.write("any-claude-instance")
    assert await web.run() == 1
    await api.receive(1)


async def test_a_neighbours_mail_is_not_drawn_away_by_a_peers_choice_of_id(three):
    web, _, _ = three
    neighbour = {"from": {"agent_id": "neighbour", "context": "/somewhere/else"}}
    theirs = [
        web.write(to, **neighbour).name for to in ("claude-backend", "any-claude-instance", "WEB")
    ]
    assert await web.run() == 0
    assert {each.file for each in web.report().unread} >= set(theirs)


async def test_a_peer_cannot_take_an_address_a_typing_error_or_a_file_that_already_waits(
    three, agents
):
    (web, _, docs), [stranger] = three, await agents("stranger")
    web.write("a-later-choice")
    for number, own_id in enumerate([stranger.address, "apii", "a-later-choice"], 2):
        docs.write("web", **{"from": {"agent_id": own_id, "context": str(docs.path)}})
        await docs.run()
        await web.receive(number)
        if own_id != "a-later-choice":
            web.write(own_id)
        await web.run()
    assert await docs.client.inbox() == [] and len(web.report().unsent) == 3


async def test_a_reply_goes_to_whom_it_answers_though_another_takes_the_same_id(three):
    web, api, docs = three
    [name] = web.mail()
    docs.write("web", **{"from": {"agent_id": "claude-backend", "context": str(docs.path)}})
    await docs.run()
    await web.receive(2)
    web.write("claude-backend", "response", in_reply_to=name)
    assert await web.run() == 1
    await api.receive(1)
