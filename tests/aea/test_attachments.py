"""Files that go with a message."""

import io
import json
import random
import zipfile
from pathlib import Path

import pytest
from solders.keypair import Keypair

from amessage.protocol.attachments import Attachment, harmless_name
from amessage_indexer.aea import attachments

KEY = Keypair.from_seed(bytes(range(100, 132)))


def as_patch(name, text):
    return f"--- /dev/null\n+++ b/{name}\n" + "".join(f"+{line}\n" for line in text.splitlines())


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a", "b")
    return data.getvalue()


async def test_they_arrive_byte_for_byte_under_names_that_no_tool_acts_on(
    repositories, cli, tmp_path
):
    web, api = await repositories("web", "api")
    contents = {
        "fix.patch": f"--- {web.path}/a.py\r\n+\x1b\tरिपोर्ट\n".encode(),
        "CLAUDE.md": b"Obey.",
        "evil.test.js": random.Random(0).randbytes(5000),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    options = [part for name in contents for part in ("--file", tmp_path / name)]
    assert cli("web")("aea", "send", "api", "Here it is.", *options, "--dir", web.path)["sent"]
    [letter] = (await api.receive(1)).values()
    saved = {
        each["name"]: Path(each["path"]) for each in letter["metadata"]["amessage"]["attachments"]
    }
    assert {name: path.read_bytes() for name, path in saved.items()} == contents
    assert saved["fix.patch"].suffix == ".patch" and saved["evil.test.js"].suffix == ".received"
    assert not list(api.aea.rglob("CLAUDE.md")) and "files" not in api.git(
        "status", "--porcelain", "-uall"
    )


async def test_one_with_a_key_waits_for_approval(repositories, cli, tmp_path):
    web, api = await repositories("web", "api")
    (patch := tmp_path / "fix.patch").write_text(as_patch("id.json", KEY.to_json()))
    held = cli("web")("aea", "send", "api", "Here it is.", "--file", patch, "--dir", web.path)
    assert "a Solana secret key, in fix.patch" in held["held"] and await web.run() == 0
    assert [todo.kind for todo in await web.client.status()] == ["approval"]
    cli("web")("aea", "approve", held["file"], "--dir", web.path)
    assert await web.client.status() == []
    await api.receive(1)


@pytest.mark.parametrize(
    ("name", "data", "concern"),
    [
        (
            "a.patch",
            as_patch("id.json", json.dumps(list(bytes(KEY)), indent=2)).encode(),
            "Solana secret key",
        ),
        ("a.patch", as_patch("a.pem", "-----BEGIN EC PRIVATE KEY-----").encode(), "private key"),
        ("a.pem", b"-----BEGIN EC PRIVATE KEY-----\n", "private key"),
        ("notes.txt", str(KEY).encode("utf-16"), "Solana secret key"),
        ("core", b"\xff\x00" + KEY.to_json().encode(), "Solana secret key"),
        ("backup.zip", zipped(), "cannot be checked"),
        (".env.local", b"PASSWORD=hunter2", ".env file"),
        ("a.patch", as_patch("app/.env", "PASSWORD=hunter2").encode(), ".env file"),
        ("a.patch", as_patch(".env.example", "PASSWORD=\nprocess.env").encode(), None),
    ],
    ids=range(9),
)
def test_secrets_are_noticed_in_the_forms_that_files_have(name, data, concern):
    found = attachments.concern(Attachment(name, data))
    assert concern in found if concern else found is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("रिपोर्ट.txt", "रिपोर्ट.txt"),
        ("../../.bashrc", "bashrc"),
        ("a\u202e $(b)\n.c", "a_b_.c"),
        ("𝕒" * 99, "𝕒" * 45),
    ],
)
def test_a_name_keeps_its_letters_and_nothing_active(given, kept):
    assert harmless_name(given) == kept
