"""A file that brings the work for a paid request closes its money, or waits for a person."""

import pytest

WORK = {"body": "All the work."}


@pytest.fixture
def job(repositories):
    async def order(**terms):
        web, api = await repositories("web", "api")
        sent = await web.client.send(api.address, "Do the work.", **terms)
        [name] = await api.receive(1)
        return web, api, sent, name

    return order


@pytest.mark.parametrize("closing", [{"reject": True}, {"charge": "0.01"}])
async def test_a_held_answer_stays_held_when_another_reply_closes_the_deal(job, closing):
    _, api, sent, name = await job(max_price="0.05")
    api.write("web", "response", WORK, in_reply_to=name)
    assert await api.run() == 0
    await api.client.reply(sent.id, "Other words.", **closing)
    assert await api.run() == 0


async def test_an_answer_to_a_follow_up_is_held_too(job):
    web, api, sent, name = await job(max_price="0.05")
    await web.client.send(api.address, "Any news?", reference=sent.message_id)
    [follow_up] = (await api.receive(2)).keys() - {name}
    api.write("web", "response", WORK, in_reply_to=follow_up)
    assert await api.run() == 0


async def test_a_handoff_answers_a_fixed_price(job):
    web, api, sent, name = await job(pay="0.05")
    api.write("web", "handoff", WORK, in_reply_to=name)
    assert await api.run() == 1
    assert (await web.client.outcome(sent, timeout=10)).deal.is_closed
