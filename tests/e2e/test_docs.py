"""The manual's examples run as printed, its links lead somewhere, and its reference is whole."""

import ast
import random
import re

import pytest
import reference
import typer

import amessage
from amessage import Client
from amessage.chain.releases import PROGRAMS
from amessage.cli.main import app
from amessage_localnet.faults.hosts import HOSTS
from amessage_localnet.launch import running
from tests.e2e.manual import BLOCK, assert_shows, reader_of
from tests.support import ROOT, Cli, localnet

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
ON_BOTH_CHAINS = "README.md", "docs/buying.md", "docs/selling.md", "docs/coding-agents.md"
TUTORIAL, DEVNET = "docs/tutorial.md", "## The same on devnet"
LANGUAGES = {
    "sh console python": "run here",
    "bash": "run by tests/spaces/test_shell.py",
    "sql": "run by tests/formats/test_formats.py",
    "toml": "loaded by tests/web/test_api.py",
    "text json yaml py": "not programs",
}


def text_of(page):
    return (ROOT / page).read_text()


def has_examples(page):
    return any(kind in ("sh", "console", "python") for kind, _ in BLOCK.findall(text_of(page)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.both_chains] if page in ON_BOTH_CHAINS else [])
        for page in filter(has_examples, PAGES)
        if page != TUTORIAL
    ],
)
def test_a_page_runs_from_top_to_bottom(page, node_url, tmp_path):
    with reader_of(page, node_url, tmp_path) as reader:
        reader.follow(text_of(page))


@pytest.mark.slow
@pytest.mark.both_chains
def test_the_tutorial_and_then_a_chain_without_the_programs(node_url, tmp_path):
    """AMESSAGE_URL overrides the setting that the page makes, so this stays on loopback."""
    local, public = text_of(TUTORIAL).split(DEVNET)
    with reader_of(TUTORIAL, node_url, tmp_path) as reader:
        reader.follow(local)
    with (
        running(slot_ms=20, programs=False) as node,
        reader_of(TUTORIAL, node.url, tmp_path) as reader,
    ):
        reader.follow(public)
        assert reader.user("deals")[-1]["charged"] == 4_000_000


def test_output_that_differs_is_noticed_but_for_ids_and_times():
    shown = "8kQm2vTe  2027-01-15 10:30:00  alice  0.004 SOL"
    assert_shows("deals", shown, "A title\nabcdefgh 2028-02-02 01:02:03 alice 0.004 SOL")
    with pytest.raises(AssertionError):
        assert_shows("deals", shown, shown.replace("0.004", "0.005"))


@pytest.fixture(params=HOSTS)
def hosted_url(request, tmp_path):
    with localnet(tmp_path / "node", "--faults", request.param) as url:
        yield url


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_readme_on_a_hosted_node(hosted_url, tmp_path):
    with reader_of("README.md", hosted_url, tmp_path) as reader:
        reader.follow(text_of("README.md"))


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_both_programs_and_a_large_file_get_through_a_hosted_node(hosted_url, tmp_path):
    file = tmp_path / "noise"
    file.write_bytes(random.Random(0).randbytes(150_000))
    user = Cli(tmp_path / "home", hosted_url)
    for name in "alice", "bob":
        user("keys", "new", name)
    user("airdrop", 2)
    for program in PROGRAMS:
        assert user("programs", "deploy", program.name)["address"] != str(program.local_address)
    sent = user("send", "bob", "--file", file)
    assert len(sent["transactions"]) > 50
    with Client("bob", url=hosted_url, home=user.home) as bob:
        assert bob.show(sent["id"]).attachments[0].data == file.read_bytes()


def test_the_reference_is_current():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run scripts/reference.py"


def test_the_sdk_reference_has_every_public_class():
    twins = {"Client", "Space", "Home"}  # The first two block, and the last is its three parts.
    assert set(amessage.__all__) - twins <= {kind.__name__ for kind in reference.CLASSES}


def test_every_help_has_an_example_of_its_command():
    root = typer.main.get_command(app)
    for command, context in reference.commands(root, typer.Context(root, info_name="amessage")):
        assert f"Example:\n  {context.command_path}" in command.epilog


def source_nodes():
    for package in "amessage", "indexer", "localnet":
        for path in (ROOT / package).rglob("*.py"):
            yield from ast.walk(ast.parse(path.read_text()))


def code_given_by(node):
    """The error code that this piece of source gives, if any."""
    match node:
        case ast.Assign(targets=[ast.Name("CODE")], value=ast.Constant(str(code))):
            return code
        case ast.Call(func=ast.Name("Refusal"), args=[_, ast.Constant(str(code)), *_]):
            return code
        case ast.Call(args=[ast.Constant(str(words)), ast.Constant(str(code)), _]) if " " in words:
            is_a_refusals_subclass = ast.unparse(node.func) == "super().__init__"
            return code if is_a_refusals_subclass else None
        case ast.Call(func=maker, args=[ast.Constant(str(code)), _, _]):
            makers = r"\w+Error|OutcomeUnknown|Unanswered|NoNode|super\(\)\.__init__"
            return code if re.fullmatch(makers, ast.unparse(maker)) else None
    return None


def test_the_errors_page_has_every_code_and_no_other():
    nodes = list(source_nodes())
    first_cells = re.findall(r"^\| (`.*?) \|", text_of("docs/errors.md"), re.MULTILINE)
    listed = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert set(filter(None, map(code_given_by, nodes))) - listed == set()
    assert listed - {node.value for node in nodes if isinstance(node, ast.Constant)} == set()


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_in_a_language_that_nothing_runs(page):
    assert {kind for kind, _ in BLOCK.findall(text_of(page))} <= set(" ".join(LANGUAGES).split())


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors_of(path), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if page not in text_of("README.md")] == []
