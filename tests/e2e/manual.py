"""Follows a page of the manual as its reader would.

- A `sh` block is typed line by line. A line that ends with `# keeps running` gets a terminal of its own.
- A `console` block is the same after each `$`, and the lines that it shows must be among those printed.
- A `python` block that starts with `# NAME.py` is saved under that name. Any other is run, and must print what the
  comments after its `print`s say.

`python -m tests.e2e.manual PAGE` fills in the output of the `$` lines that have none.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from amessage import Client
from tests.support import ROOT, Cli, localnet

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STAYS = re.compile(r"# keeps running$")
IS_UP = re.compile(r"Serving|http://|Following")
NOT_TYPED = re.compile(r"(scripts/|\.ci/|pip |python3 -m venv|.*--backend validator)")
"""Installing and testing, which `.ci/run` does itself."""
CHANGES_EACH_TIME = re.compile(
    r"""
    \d{4}-\d\d-\d\d(\ \d\d:\d\d(:\d\d)?)?                 # A time.
    | \S*/\S*[a-z]\S*                                   # A path, or a URL.
    | \S*message-\S+                                    # A message file.
    | \b(?=\w*[a-z])(?=\w+[A-Z0-9])\w{8,}\b | \S*…\S*   # An id or an address, whole or cut short.
    | \d+\ (s|slots?)\b | slot\ \d+
    """,
    re.VERBOSE,
)
KEYS = "alice", "bob", "carol", "dave", "erin"
STARTS_FROM_NOTHING = "README.md", "docs/tutorial.md"
SHOWN_HOME = "/home/you"


def as_pattern(shown):
    pieces, end = [], 0
    for match in CHANGES_EACH_TIME.finditer(shown):
        pieces += [shown[end : match.start()], None]
        end = match.end()
    pieces.append(shown[end:])
    parts = (".+" if each is None else re.sub(r"(\\ )+", " +", re.escape(each)) for each in pieces)
    return "".join(parts)


def assert_shows(command, shown, printed):
    lines = iter(printed.splitlines())
    for wanted in filter(None, map(str.strip, shown.splitlines())):
        is_there = any(re.fullmatch(as_pattern(wanted), line.strip()) for line in lines)
        assert is_there, f"{command}\nshould print\n{wanted}\nbut prints\n{printed}"


class Reader:
    """One person with a folder and a home. The node is the test's own, whatever the page sets."""

    def __init__(self, url, folder, stack):
        self.user, self.folder, self._stack = Cli(folder / "amessage", url), folder, stack
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**self.user.env, "PATH": path, "HOME": str(folder)}
        self._options = {"cwd": folder, "text": True, "env": environment}
        self._options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._port, self._sellers = "8080", 0

    def make_the_tutorials_keys(self):
        with Client(url=self.user.env["AMESSAGE_URL"], home=self.user.home) as client:
            for name in KEYS:
                client.keys.new(name)
                client.airdrop(1, name)

    def follow(self, text):
        """Returns the text, with the output filled in where it had none."""
        return BLOCK.sub(lambda block: f"```{block[1]}\n{self._block(*block.groups())}```", text)

    def _block(self, language, text):
        if language == "console":
            return "".join(map(self._shown_command, re.split(r"^\$ ", text, flags=re.M)[1:]))
        if language == "sh":
            for line in filter(None, text.splitlines()):
                self.type(line)
        if language == "python":
            self._python(text)
        return text

    def _shown_command(self, text):
        command, _, shown = text.partition("\n")
        printed = self.type(command)
        assert_shows(command, shown, printed)
        return f"$ {command}\n{shown or printed.replace(str(self.folder), SHOWN_HOME)}"

    def _python(self, code):
        named = re.match(r"# (\w+\.py)\n", code)
        if named:
            (self.folder / named[1]).write_text(code)
        else:
            printed = self._run(sys.executable, "-c", code)
            assert printed.splitlines() == re.findall(r"print.*  # (.*)", code)

    def type(self, line):
        if NOT_TYPED.match(line):
            return ""
        if line.startswith("amessage localnet"):  # It only has to start.
            with self._staying(line.replace("localnet", "localnet --port 0")):
                return ""
        if STAYS.search(line):
            return self._stack.enter_context(self._staying(line.replace("8080", "0")))
        return self._run("bash", "-euc", line.replace(":8080", f":{self._port}"))

    def _run(self, *command):
        done = subprocess.run(command, **self._options)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}"
        return done.stdout

    @contextmanager
    def _staying(self, command):
        with subprocess.Popen(["bash", "-c", f"exec {command}"], **self._options) as process:
            try:
                wanted = re.compile("token=") if "--http" in command else IS_UP
                said = next(filter(wanted.search, process.stdout), None)
                assert said, f"{command} stopped"
                if served := re.search(r":(\d+)/\?token=", said):
                    self._port = served[1]
                self._wait_until_listed(command)
                yield said
            finally:
                process.send_signal(signal.SIGTERM)
                rest = process.communicate()[0]
            assert process.returncode == 0, rest

    def _wait_until_listed(self, command):
        """A person takes longer to change terminals than a node does to list an advert."""
        if command.startswith("amessage serve"):
            self._sellers += 1
            give_up_at = time.monotonic() + 60
            while len(self._own_services()) < self._sellers:
                assert time.monotonic() < give_up_at

    def _own_services(self):
        own = {each["address"] for each in self.user("keys", "list")}
        return [each for each in self.user("services") if each["address"] in own]


@contextmanager
def reader_of(page, url, folder):
    with ExitStack() as stack:
        reader = Reader(url, folder, stack)
        if page not in STARTS_FROM_NOTHING:
            reader.make_the_tutorials_keys()
        yield reader


def main(page):
    with (
        TemporaryDirectory() as folder,
        localnet(Path(folder) / "node", "--slot-ms", 20) as url,
        reader_of(page, url, Path(folder)) as reader,
    ):
        (ROOT / page).write_text(reader.follow((ROOT / page).read_text()))


if __name__ == "__main__":
    main(sys.argv[1])
