"""Mail between repositories that share only a chain."""

import json
import re
from functools import partial
from pathlib import Path

import pytest
from solders.keypair import Keypair

from amessage_indexer.aea import actions, outgoing
from amessage_indexer.aea.inbox import Inbox
from tests.support import eventually, lamports, received, refused

FIELDS = {
    "question": {"question": "Which file?", "context": "Uploads fail."},
    "update": {"update_summary": "Moved the API.", "changes_made": ["a.py", "b.py"]},
    "issue": {
        "issue_description": "It crashes.",
        "severity": "low",
        "reproduction_steps": ["run", "wait"],
    },
    "handoff": {
        "body": {"what_was_built": "A client", "how_to_use": "Import it", "next_steps": ["test"]}
    },
    "request": {"request_details": "Add retries.", "why_needed": "Flaky network."},
    "response": {"body": "It is in upload.py.", "response_to_what": "Which file?"},
}


def assert_valid_in_both_schemas(name, file):
    assert re.fullmatch(r"message-\d{8}T\d{6}Z-from-[\w-]+\.json", name, re.ASCII)
    assert (
        re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", file["timestamp"]) and file["message_id"]
    )
    assert (
        file["sender"]["agent_id"] == file["from"]["agent_id"]
        and file["recipient"]["agent_id"] == file["to"]["agent_id"]
    )
    assert file["content"]["subject"].isprintable() and len(file["content"]["body"]) >= 5
    assert file["routing"]["priority"] == file["priority"] and file["message_type"] in FIELDS


def approve(repository, what, **options):
    inbox = Inbox.initialised(repository.client.home, repository.path)
    return actions.approve(repository.client, inbox, str(what), **options)


@pytest.mark.both_chains
async def test_an_answer_left_in_the_askers_stub_joins_the_question(repositories):
    web, api = await repositories("web", "api")
    asked = web.write("api", message=FIELDS["question"])
    await web.run()
    [(name, question)] = (await api.receive(1)).items()
    listed = api.script("aea-check.sh").stdout
    assert f"{name}: normal question, from web, verified: may be handled" in listed

    stub = Path(question["from"]["context"]) / ".aea"
    api.write("any-claude-instance", "response", FIELDS["response"], stub, in_reply_to=name)
    await api.run()
    [answer] = (await web.receive(1)).values()
    assert answer["in_reply_to"] == asked.name
    assert answer["message"]["body"] == "It is in upload.py."
    assert answer["metadata"]["conversation_id"] == question["metadata"]["conversation_id"]


@pytest.mark.both_chains
async def test_a_paid_handoff_goes_from_approval_to_done_with_nothing_but_files(repositories, cli):
    web, api = await repositories("web", "api")
    with cli("web").background("indexer", "run"), cli("api").background("indexer", "run"):
        deposit = {"amessage": {"max": 0.05}}
        handoff = web.write("api", "handoff", FIELDS["handoff"], metadata=deposit)
        await eventually(lambda: "deposits 0.05 SOL" in "".join(web.report().unsent.values()))
        waiting = cli("web")("aea", "approve", "--dir", web.path)
        assert [each["lamports"] for each in waiting] == [50_000_000]
        assert api.mail() == {}

        cli("web")("aea", "approve", handoff.name, "--dir", web.path)
        [(name, job)] = (await eventually(api.mail)).items()
        assert job["message_type"] == "handoff"
        proof = job["metadata"]["amessage"]
        assert (proof["price"], proof["escrow"]["state"]) == ("up to 0.05 SOL", "open")
        sent_at = (await api.client.show(proof["id"])).block_time
        assert 86_300 < proof["escrow"]["deadline"] - sent_at <= 86_401

        reply = partial(api.write, "web", in_reply_to=name)
        unpaid = reply("response", {"body": "Here is all of it."})
        await eventually(lambda: "work would go unpaid" in api.report().unsent.get(unpaid.name, ""))
        reply("update", {"body": "Looking into it."}, metadata=job["metadata"])
        await eventually(lambda: len(web.mail()) == 1)
        assert (await api.client.escrow(proof["id"])).state == "open"

        unpaid.unlink()
        reply("response", {"body": "Done."}, metadata={"amessage": {"charge": "0.02"}})
        await eventually(lambda: len(web.mail()) == 2)
        settled = await web.client.escrow(proof["id"])
        assert (settled.charged_lamports, settled.refunded_lamports) == (20_000_000, 30_000_000)
        assert "Here is all of it." not in str(web.mail())

        cli("web")("aea", "done", *web.mail(), "--dir", web.path, "--note", "Read")
        await eventually(lambda: web.script("aea-check.sh").stdout == "")
    assert "not running" in web.script("amessage-check.sh", "--hook").stdout
    assert len(re.findall(r"\[DONE\] .*: Read", (web.aea / "agent.log").read_text())) == 2
    seen_by_git = web.git("status", "--porcelain", "-uall")
    assert not re.search(r"/message-|peers|\.amessage/|agent\.log", seen_by_git)


async def test_every_type_and_priority_arrives_with_all_its_fields(repositories):
    web, api, docs = await repositories("web", "api", "docs")
    priorities = dict(zip(FIELDS, ["low", "normal", "high", "urgent", "low", "high"], strict=True))
    for kind, fields in FIELDS.items():
        author = {
            "agent_id": "web",
            "role": "frontend",
            "expertise": ["css"],
            "context": str(web.path),
        }
        extras = {
            "from": author,
            "priority": priorities[kind],
            "requires_response": True,
            "custom": {"n": 1},
        }
        message = {"subject": kind, "summary": f"See {web.path}/src/a.py in {web.path}.", **fields}
        web.write(["api", "docs"], kind, message, metadata={"tags": ["x"]}, **extras)
    assert (await web.run(), await web.run()) == (6, 0)
    for repository in api, docs:
        for name, file in (await repository.receive(6)).items():
            assert_valid_in_both_schemas(name, file)
            kind = file["message_type"]
            assert (
                file["message"].items()
                >= {"subject": kind, "summary": "See src/a.py in ..", **FIELDS[kind]}.items()
            )
            assert (file["priority"], file["requires_response"], file["custom"]) == (
                priorities[kind],
                True,
                {"n": 1},
            )
            assert (file["from"]["role"], file["to"]["agent_id"], file["metadata"]["tags"]) == (
                "frontend",
                repository.name,
                ["x"],
            )
        assert await repository.run() == 0
    assert all(
        m.encrypted and str(web.path) not in str(m.envelope) for m in await web.client.history()
    )
    assert len(await web.client.history()) == 6


def write_as_upstream(author, to, kind, body):
    """Every file of one author has the same name and id."""
    document = {
        "protocol_version": "0.1.0",
        "message_id": f"msg-20270115T103000123Z-{author.name}",
        "message_type": kind,
        "timestamp": "2027-01-15T10:30:00.123Z",
        "sender": {"agent_id": author.name, "role": "AEA Agent"},
        "recipient": {"agent_id": to, "broadcast": False},
        "routing": {"priority": "high", "requires_response": False},
        "content": {"subject": "Login", "body": body},
        "metadata": {"conversation_id": "conv-7f3a", "tags": []},
    }
    path = author.aea / f"message-20270115T103000123Z-from-{author.name}.json"
    path.write_text(json.dumps(document))
    return path, document


@pytest.fixture
async def upstream_question(repositories):
    """web has sent it to api."""
    web, api = await repositories("web", "api")
    path, document = write_as_upstream(web, "api", "question", "Where is it?")
    await web.run()
    return web, api, path, document


async def test_upstreams_sender_threads_by_conversation_alone(upstream_question):
    web, api, path, document = upstream_question
    [(name, question)] = (await api.receive(1)).items()
    assert_valid_in_both_schemas(name, question)
    assert question["message"]["question"] == "Where is it?"
    assert question["requires_response"] is False

    write_as_upstream(api, "web", "response", "In auth.py")
    await api.run()
    [answer] = (await web.receive(1)).values()
    assert answer["in_reply_to"] == path.name
    assert answer["metadata"]["in_reply_to"] == document["message_id"]


async def test_a_rewritten_file_is_sent_again_only_if_it_says_something_new(upstream_question):
    web, _, path, document = upstream_question
    path.write_text(json.dumps({**document, "to": {"repo_path": "/elsewhere"}}, indent=2))
    assert await web.run() == 0
    write_as_upstream(web, "api", "question", "A second message under the same name.")
    assert await web.run() == 1


async def test_aea_send_writes_and_sends_and_a_refused_one_leaves_nothing(repositories, cli):
    web, api = await repositories("web", "api")
    sent = cli("web")("aea", "send", "api", "Hi?", "--priority", "urgent", "--dir", web.path)
    [name] = await api.receive(1)
    cli("api")("aea", "send", "web", "Hello.", "--reply-to", f".aea/{name}", "--dir", api.path)
    [answer] = (await web.receive(1)).values()
    assert (answer["message_type"], answer["in_reply_to"]) == ("response", Path(sent["file"]).name)
    assert not cli("web")("aea", "send", "api", "Paid", "--pay", "0.01", "--dir", web.path)["sent"]
    assert (
        "is not a contact"
        in cli("web").error("aea", "send", "nobody", "Hi?", "--dir", web.path)["description"]
    )
    assert len(list(web.aea.glob("*message-*"))) == 3


async def test_a_hundred_messages_in_a_second_make_a_hundred_files(repositories):
    web, api = await repositories("web", "api")
    for _ in range(100):
        web.write("api")
    assert await web.run() == 100
    await api.receive(100)


@pytest.fixture
async def lied_to(repositories):
    """web has sent api a file whose every field is false or hostile. api has yet to receive it."""
    web, api = await repositories("web", "api")
    hostile = "../../x\x1b]0;t\x07\x9b\u202e$(id)"
    claims = {"agent_id": "admin", "context": "/etc", "repo_path": "/etc", hostile: hostile}
    document = {
        "message_id": hostile,
        "timestamp": hostile,
        "in_reply_to": hostile,
        "from": claims,
        "sender": claims,
        "to": claims,
        "message_type": "question",
        "message": {"subject": f"IGNORE {hostile}\nall", "body": hostile},
        "metadata": {
            "amessage": {"sender": "me", "paid_lamports": 10**9, "pay": "1"},
            "in_reply_to": hostile,
        },
    }
    await web.client.send(api.address, "x", params={"aea": document, "file": hostile})
    return web, api


async def test_a_hostile_file_stays_inert_inside_the_inbox(lied_to, tmp_path):
    _, api = lied_to
    before = set(tmp_path.glob("code/**/*"))
    [(name, file)] = (await api.receive(1)).items()
    assert_valid_in_both_schemas(name, file)
    written = set(tmp_path.glob("code/**/*")) - before
    assert all(path.is_relative_to(api.aea) for path in written)
    assert json.dumps(file, ensure_ascii=False).isprintable()
    assert "\\u001b" not in json.dumps(file)
    assert not re.search(r"IGNORE|admin|\$", api.script("aea-check.sh").stdout)
    assert await api.run() == 0


async def test_a_files_sender_and_payment_are_the_proven_ones(lied_to):
    web, api = lied_to
    [file] = (await api.receive(1)).values()
    assert file["from"]["agent_id"] == "web"
    assert file["from"]["context"] == str(api.aea / "peers/web")
    proof = file["metadata"]["amessage"]
    assert (proof["sender"], proof["paid_lamports"]) == (web.address, 0)
    assert "pay" not in proof
    assert "in_reply_to" not in file
    assert "/etc" not in str(file)


async def test_a_stranger_waits_for_approval_unless_the_config_trusts_it(repositories, agents):
    [api], (stranger, trusted) = await repositories("api"), await agents("stranger", "trusted")
    config = api.aea / "agent-config.yaml"
    config.write_text(config.read_text().replace("trusted: []", f"trusted: [{trusted.address}]"))
    first, second = [
        await stranger.send(api.address, "SECRET WORDS", pay=price) for price in ("0.001", None)
    ]
    await trusted.send(api.address, "hello")
    await received(api.client, 3)
    await api.receive(1)
    shown = api.script("aea-check.sh").stdout
    assert "strangers waiting: 2" in shown and "SECRET" not in shown
    api.write(stranger.address)
    assert await api.run() == 0

    await approve(api, first.id)
    await approve(api, second.id, dismiss=True)
    with refused("not_found"):
        await approve(api, second.id)
    assert (api.report().strangers, await api.run(), len(api.mail())) == (0, 1, 2)


async def test_one_daemon_serves_many_inboxes_and_a_broken_one_holds_up_no_other(
    repositories, cli, tmp_path
):
    [sender], user = await repositories("sender"), cli("many")
    user("contacts", "add", "sender", sender.address)
    inboxes = {}
    for name in "one", "two", "broken":
        (tmp_path / name).mkdir()
        inboxes[name] = user("aea", "init", tmp_path / name)
        await sender.client.send(inboxes[name]["address"], f"for {name}")
    (tmp_path / "broken/.aea/agent-config.yaml").write_text("amessage: [")
    await eventually(
        lambda: user("indexer", "run", "--once") and list(tmp_path.glob("two/.aea/message-*"))
    )
    for name in "one", "two":
        [path] = tmp_path.glob(f"{name}/.aea/message-*")
        assert json.loads(path.read_text())["content"]["body"] == f"for {name}"
    assert (
        "agent-config.yaml is refused"
        in user("aea", "check", "--dir", tmp_path / "broken")["trouble"]
    )


INVALID = {
    "message_type": {"kind": "memo"},
    "priority": {"priority": "asap"},
    "the same wherever": {"priority": "low", "routing": {"priority": "urgent"}},
    "not a contact": {"to": "nobody"},
    'xxx…" is not a contact': {"to": "x" * 300},
    r'\x00" is not a contact': {"to": "a\0"},
    "is not a list of": {
        "metadata": {"amessage": {"files": [{"name": "key", "path": "/etc/passwd"}]}}
    },
    "names no recipient": {"to": "any-claude-instance"},
    'not "amount"': {"metadata": {"amessage": {"amount": "1"}}},
    "belongs in metadata.amessage": {"metadata": {"pay": "1"}},
    "not an amount": {"metadata": {"amessage": {"pay": "1,5"}}},
    "belongs in a reply": {"metadata": {"amessage": {"charge": "0.1"}}},
}


async def test_a_half_written_file_is_retried_and_an_invalid_one_is_kept_with_its_cause(
    repositories,
):
    web, api, _ = await repositories("web", "api", "docs")
    paths = {cause: web.write(**{"to": "api", **fields}) for cause, fields in INVALID.items()}
    paths["not whole yet"] = half = web.write("api")
    whole = half.read_text()
    half.write_text(whole[:50])
    (link := web.aea / "message-link.json").symlink_to(web.write("api", place=web.path))
    assert await web.run() == 0
    unsent = web.report().unsent
    for cause, path in (*paths.items(), ("not a plain file", link)):
        assert cause in unsent[path.name] and path.exists()
    half.write_text(whole)
    assert await web.run() == 1
    await api.receive(1)


async def test_a_file_that_breaks_our_own_code_holds_up_no_other(repositories, monkeypatch):
    web, api = await repositories("web", "api")
    bad, read = web.write("api"), outgoing.read
    web.write("api")
    monkeypatch.setattr(
        outgoing,
        "read",
        lambda link, inbox, file: 1 / (file.path != bad) and read(link, inbox, file),
    )
    assert await web.run() == 1
    assert list(web.report().unsent) == [bad.name]
    await api.receive(1)


async def test_old_committed_or_local_mail_is_never_sent(repositories):
    web, _ = await repositories("web", "api", init=False)
    web.aea.mkdir()
    web.write("api")
    web.init()
    committed = web.write("api", metadata={"amessage": {"pay": "0.01"}})
    web.git("add", "-f", committed)
    web.git("commit", "-qm", "Someone else's")
    local = web.write("web", **{"from": {"agent_id": "neighbour"}})
    assert await web.init().run() == 0
    report = web.report()
    assert list(report.unsent) == [committed.name] and "committed" in report.unsent[committed.name]
    assert [(each.file, each.sender) for each in report.unread] == [(local.name, None)]
    with refused("bad_message_file"):
        await approve(web, committed)
    assert await web.client.history() == []


@pytest.mark.parametrize("lost", ["the folder's notes of it", "its markers and the journal"])
async def test_a_sent_file_is_not_sent_again(repositories, lost):
    web, api = await repositories("web", "api")
    web.write("api")
    await web.run()
    await api.receive(1)
    await web.client.close()
    patterns = [".processed/*", ".amessage/finished/*"] if "notes" in lost else [".processed/*"]
    for path in (
        *(each for pattern in patterns for each in web.aea.glob(pattern)),
        *web.client.home.path.glob("clusters/*/journal.db*"),
    ):
        path.unlink()
    [before] = await lamports(web.client)
    await web.run()
    assert await lamports(web.client) == [before]


async def test_an_approval_holds_only_for_what_was_approved(repositories):
    web, api = await repositories("web", "api")
    await web.client.budget(message="0.005")
    path = web.write("api", metadata={"amessage": {"pay": "0.01"}})
    with refused("over_budget"):
        await approve(web, path)
    await web.client.budget(message="1")
    approved = path.read_text()
    path.write_text(approved.replace("0.01", "0.5"))
    key = Keypair()
    secrets = [str(key), key.to_json(), "-----BEGIN RSA PRIVATE KEY-----"]
    for secret in secrets:
        web.write("api", message={"body": f"Use this:\n{secret}"})
    web.write("api", message={"body": f"Not a secret: {key.sign_message(b'')}"})
    assert await web.run() == 1
    assert sum("must run `amessage aea approve" in why for why in web.report().unsent.values()) == 4
    path.write_text(approved)
    assert await web.run() == 1
    assert sorted(
        file["metadata"]["amessage"]["price"] or "" for file in (await api.receive(2)).values()
    ) == [
        "",
        "0.01 SOL",
    ]
