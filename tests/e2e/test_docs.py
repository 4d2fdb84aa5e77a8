"""The manual's examples run as printed, and it leaves no command out."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import typer

from amessage.chain.releases import PROGRAMS, code_hash
from amessage.cli.main import app
from tests.support import ROOT, blocks


def run(user, folder, *command):
    settings = {**user.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_python(user, folder, code):
    assert run(user, folder, sys.executable, "-c", code).splitlines() == re.findall(r"print.*  # (.*)", code)


def test_the_readme(cli, tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    output = run(cli("reader"), tmp_path, "bash", "-euc", blocks("README.md", "sh")[1])
    assert "0.004 SOL charged, 0.006 SOL refunded" in output
    assert len(list(tmp_path.glob("inbox/.aea/message-*.json"))) == 1

    assert "one at a time" in run(cli("reader"), tmp_path, "bash", "-euc", blocks("README.md", "sh")[4])
    assert "agrees with the chain" in run(cli("reader"), tmp_path, "bash", "-euc", blocks("docs/history.md", "sh")[0])

    user, (seller, buyer) = cli("reader"), blocks("README.md", "python")
    user("keys", "new", "translator")
    user("airdrop", "1", "--as", "translator")
    with subprocess.Popen([sys.executable, "-c", seller], env=user.env) as serving:
        try:
            run_python(user, tmp_path, buyer)
        finally:
            serving.terminate()
    assert serving.returncode == 0 and len([line for line in seller.splitlines() if line]) <= 10


def test_the_sdk_pages(cli, tmp_path):
    for code in blocks("docs/sdk.md", "python") + blocks("docs/selling.md", "python"):
        run_python(cli("reader"), tmp_path, code)


def test_every_command_is_documented_and_has_an_example():
    def leaves(group, path):
        for name in group.list_commands(None):
            command = group.get_command(None, name)
            assert "Example" in command.epilog and command.help
            yield from leaves(command, f"{path}{name} ") if hasattr(command, "list_commands") else [path + name]

    manual = (ROOT / "docs/cli.md").read_text()
    commands = list(leaves(typer.main.get_command(app), ""))
    assert "escrow refund" in commands
    assert [name for name in commands if f"`{name}`" not in manual] == []


def test_the_shipped_programs_are_known_releases():
    for program in PROGRAMS:
        assert code_hash(program.code) in program.hashes
