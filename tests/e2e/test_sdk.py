"""The SDK describes itself, and none of its background tasks fails unheard."""

import asyncio
import inspect

import pytest

from amessage import AsyncClient, Client, Sol
from amessage.engine.supervisor import alongside
from amessage.money import expiry
from amessage.protocol.amounts import Asset, Money
from tests.support import eventually, refused

METHODS = [
    name
    for name, value in vars(AsyncClient).items()
    if inspect.isfunction(value) and name[0] != "_"
]


@pytest.mark.parametrize("name", METHODS)
def test_each_method_has_its_own_name_signature_and_docstring_on_both_clients(name):
    awaited, blocking = getattr(AsyncClient, name), getattr(Client, name)
    assert awaited.__name__ == blocking.__name__ == name and awaited.__doc__ and blocking.__doc__
    parameters = [list(inspect.signature(each).parameters.values()) for each in (awaited, blocking)]
    assert parameters[0] == parameters[1] and parameters[0][0].name == "self"


async def fail_soon(*_):
    await asyncio.sleep(0)  # It fails as a running task, not as it starts.
    raise ZeroDivisionError


async def test_a_failure_alongside_a_block_ends_it():
    with pytest.raises(ZeroDivisionError):
        async with alongside(fail_soon()):
            await asyncio.Event().wait()


async def test_a_clients_background_failure_is_noticed_and_raised_when_it_closes(
    connect, monkeypatch
):
    monkeypatch.setattr(expiry, "look_after", fail_soon)
    client = await connect("alice", auto_settle=True)
    await client.budget()
    await eventually(lambda: client.notices)
    assert client.notices == ["A background task has stopped: ZeroDivisionError"]
    with pytest.raises(ZeroDivisionError):
        await client.close()


def test_amounts_of_different_assets_never_mix():
    dollars = Asset("a mint", "USDC", 6)
    one = Money(dollars.parse("0.25 USDC"), dollars)
    assert (one * 4).with_symbol == "1 USDC" and one != Sol.from_lamports(one.units)
    with pytest.raises(TypeError):
        one + Sol(1)
    with refused("bad_amount"):
        Sol(one)
