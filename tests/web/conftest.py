"""One browser for a module of the explorer's tests, and one `amessage demo --web` for those that want it.

They last for a module and not for the session: Playwright keeps an event loop running, which other tests cannot share.
"""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from amessage import Client
from tests.support import Cli

PATIENCE_MS = 20_000


@pytest.fixture(scope="module")
def chromium():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    return next(found, None) or pytest.skip("needs chromium on PATH")


@pytest.fixture(scope="module")
def demo_process(chromium, tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("unused") / "home", "http://127.0.0.1:1")
    with cli.background("demo", "--web", "--json") as process:
        yield process
    assert not cli.home.exists()


@pytest.fixture(scope="module")
def shared_tab(chromium):
    """Opening a tab takes longer than most tests do."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        tab = browser.new_context(
            locale="en-US", permissions=["clipboard-read", "clipboard-write"]
        ).new_page()
        tab.set_default_timeout(PATIENCE_MS)
        yield tab


@pytest.fixture(scope="module")
def web_demo(demo_process, shared_tab):
    """What it prints. At the end, SIGTERM must leave no process, no home and no second value."""
    printed = json.loads(demo_process.stdout.readline())
    assert "url" in printed, printed
    children = psutil.Process(demo_process.pid).children(recursive=True)
    yield printed
    demo_process.terminate()
    rest, notes = demo_process.communicate(timeout=30)
    assert (demo_process.returncode, rest) == (0, ""), notes
    assert children and not [child for child in children if child.is_running()]
    assert not [home for home in printed["homes"].values() if Path(home).exists()]


@pytest.fixture(scope="module")
def bob(web_demo):
    with Client(
        "bob", url=web_demo["node_url"], home=web_demo["homes"]["bob"], auto_settle=False
    ) as client:
        yield client


@pytest.fixture
def tab(shared_tab):
    """A test fails if its page logs an error that is not in `tab.tolerated`, or asks anything of another origin."""
    tab, errors, strays = shared_tab, [], []
    tab.tolerated = []
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(color_scheme="light")

    def check_origin(request):
        if (
            not request.is_navigation_request()
            and urlsplit(request.url)[:2] != urlsplit(tab.url)[:2]
        ):
            strays.append(request.url)

    listeners = {
        "console": lambda line: line.type in ("error", "warning") and errors.append(line.text),
        "pageerror": lambda error: errors.append(str(error)),
        "dialog": lambda dialog: (errors.append(dialog.message), dialog.dismiss()),
        "request": check_origin,
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not [error for error in errors if not any(words in error for words in tab.tolerated)]
    assert not strays


@pytest.fixture
def visit(tab, web_demo):
    """Shows a route of the demo's explorer, starting from a view that holds nothing of an earlier test."""

    def show(route):
        if urlsplit(tab.url).netloc != urlsplit(web_demo["url"]).netloc:
            tab.goto(web_demo["url"])
            tab.wait_for_selector("main h1", state="attached")
        tab.evaluate(
            """async (route) => {
                for (const hash of [`#/nowhere/${Math.random()}`, route]) {
                    const changed = new Promise((done) => addEventListener("hashchange", done, {once: true}));
                    location.hash = hash;
                    await changed;
                }
            }""",
            route,
        )

    return show
