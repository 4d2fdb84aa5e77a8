"""The explorer in headless Chromium, on what `amessage demo --web` leaves running."""

import json
import random
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from amessage import Client
from amessage.protocol.attachments import Attachment
from amessage.store.home import Home
from tests.support import Cli, flood
from tests.web.page import assert_fits, copied, fact

pytestmark = pytest.mark.slow

MARKUP = "<img src=//127.0.0.1:1/x onerror=alert(1)>"
HOSTILE = f"{MARKUP}\x1b[2J\u202e=1+1"
SPELLED_OUT = rf"{MARKUP}\x1b[2J\u202e=1+1"
SCRIPT = (
    "</div><script>alert(2)</script> [link](javascript:alert(3)) =HYPERLINK(A1) ${4} {{5}} &lt;"
)
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def assert_is_text(tab):
    expect(tab.locator("main")).to_contain_text(SPELLED_OUT)
    assert not ACTIVE.search(tab.locator("body").text_content() + tab.title())
    assert tab.locator("main :is(img, script, iframe, a[href^=javascript])").count() == 0
    assert_fits(tab)


@pytest.fixture(scope="module")
def stranger(web_demo, bob, tmp_path_factory):
    with Client(
        url=web_demo["node_url"], home=tmp_path_factory.mktemp("stranger"), auto_settle=False
    ) as client:
        client.keys.new("stranger")
        client.contacts.add("alice", str(bob.home.resolve("alice")))
        client.airdrop("1")
        yield client


def test_a_conversation_leads_to_its_proof_and_back(tab, visit, web_demo):
    visit("#/conversations?direction=sent")
    expect(tab.locator("#health")).to_have_text(re.compile(r"Lag \d"))
    tab.locator(".summary", has_text="0.004 SOL charged").press("Enter")
    expect(tab.locator(".entry.received")).to_contain_text("The report has")
    expect(tab.locator(".entry.sent")).to_contain_text("0.004 SOL charged, 0.006 SOL returned")

    tab.locator(".entry.sent").get_by_text("Proof").press("Enter")
    request = next(each for each in web_demo["messages"] if len(each["transactions"]) > 1)
    expect(fact(tab, "From")).to_have_text(f"alice {request['sender']}")
    expect(fact(tab.locator(".stated"), "Action")).to_have_text("COMPUTE")
    expect(fact(tab, "Body hash")).to_have_text(re.compile("^[0-9a-f]{64}$"))
    links = tab.locator(".chunks a").evaluate_all("all => all.map(link => link.pathname)")
    assert links == [f"/tx/{signature}" for signature in request["transactions"]]
    tab.locator(".envelope button").press("Enter")
    assert json.loads(tab.locator(".envelope pre").text_content()) == request["envelope"]

    tab.go_back()
    expect(tab.locator(".summary[aria-current]")).to_have_attribute("data-id", request["id"])
    tab.select_option("[name=status]", "refunded")
    expect(tab.locator(".gist")).to_have_text(["Are you there?"])


def test_a_countdown_ticks_by_the_chains_clock(tab, visit):
    visit("#/escrows")
    expect(tab.locator(".escrow", has_text="refunded")).to_contain_text("0.01 SOL returned")
    tab.get_by_text("Holding money").press("Enter")
    expect(tab.locator(".escrow .badge")).to_have_text(["delivered", "open"])
    timer = tab.locator(".escrow", has_text="until refund").get_by_role("timer")
    before = timer.text_content()
    tab.evaluate("() => { window.realNow = Date.now; Date.now = () => realNow() + 86_400_000; }")
    tab.wait_for_function(
        "([timer, before]) => timer.textContent !== before", arg=[timer.element_handle(), before]
    )
    assert "25m 00s" < timer.text_content() < before <= "30m 00s"
    tab.evaluate("() => { Date.now = realNow; }")


def test_services_search_and_status(tab, visit):
    visit("#/services")
    service = tab.locator(".service", has_text="Counts the words")
    expect(fact(service, "Price")).to_have_text("Up to 0.005 SOL")
    expect(fact(service, "Your record")).to_have_text("1 in time")
    expect(service.locator(".badge")).to_have_text("alive")

    tab.keyboard.press("/")
    tab.keyboard.insert_text("drifted")
    tab.keyboard.press("Enter")
    expect(tab.locator(".summary")).to_have_text(
        [re.compile(r"bob → alice.*Which sensor drifted.*\+0\.003 SOL")]
    )

    tab.locator("#health").press("Enter")
    expect(fact(tab, "Health")).to_have_text("Healthy")


def test_the_chart_for_an_own_and_a_watched_address(tab, visit):
    visit("#/activity?days=7")
    expect(fact(tab, "Spent")).to_have_text("0.0059 SOL")
    expect(fact(tab, "In escrow now")).to_have_text("0.03 SOL")
    expect(tab.locator(".chart g")).to_have_count(7)
    expect(tab.locator(".bar.spent").last).to_be_visible()
    tab.select_option("#viewer", label="counter")
    expect(fact(tab, "Earned")).to_have_text("0.0009 SOL")
    expect(tab.locator(".bar.spent")).to_have_count(0)

    tab.locator("[data-view=conversations]").press("Enter")
    expect(tab.locator(".summary", has_text="alice → counter")).to_have_count(1)
    expect(tab.locator(".summary", has_text="bob")).to_have_count(0)


def test_amounts_are_exact(tab, visit):
    visit("#/status")
    shown = tab.evaluate(
        "async () => [0, 1, -1500000000, 2n ** 63n - 1n].map((await import('/static/format.js')).decimalSol)"
    )
    assert shown == ["0", "0.000000001", "−1.5", "9223372036.854775807"]


def test_mail_arrives_without_moving_what_is_being_read(tab, visit, bob):
    alice = SimpleNamespace(address=str(bob.home.resolve("alice")))
    bob.run(flood(bob.asynchronous, alice, 55, amount=0))
    visit("#/conversations?direction=received")
    rows = tab.locator(".summary")
    expect(rows).to_have_count(50)
    tab.get_by_text("Load more").press("Enter")
    expect(tab.get_by_text("Load more")).to_be_hidden()
    oldest = rows.filter(has_text="Which sensor drifted")
    oldest.press("Enter")
    expect(tab.locator(".entry").first).to_be_visible()
    place = oldest.bounding_box()

    bob.send("alice", "Fresh mail", pay="0.000000001")
    bob.send(
        "alice",
        "Thank you.",
        type="feedback",
        reference=bob.show(oldest.get_attribute("data-id")).message_id,
    )
    expect(rows.first).to_have_text(re.compile(r"Fresh mail.*\+0\.000000001 SOL"))
    expect(tab.locator(".entry").last).to_contain_text("Thank you.")
    expect(oldest).to_be_focused()
    assert oldest.bounding_box() == pytest.approx(place, abs=1)


def test_hostile_mail_stays_text(tab, visit, stranger):
    content = {
        "action": HOSTILE,
        "status": "refunded",
        "parameters": {
            "text": f"{HOSTILE} hostile {SCRIPT}\x9b\x07\r\u2066\u200f{'W' * 1000}",
            "big": 2**53 + 1,
        },
        "compensation": {"amount": HOSTILE, "terms": HOSTILE},
        "attachments": [Attachment(f"../{HOSTILE}", SCRIPT.encode()).to_json()],
    }
    sent = stranger.send("alice", envelope={"messageType": HOSTILE, "content": content})
    visit(f"#/conversations/{sent.id}")
    expect(tab.locator(".entry :is(.claim, .file)")).to_have_text(
        [SPELLED_OUT, SPELLED_OUT, f"../{SPELLED_OUT}"]
    )
    expect(tab.locator(".entry div.foreign-block")).to_contain_text(
        rf"{SCRIPT}\x9b\x07\x0d\u2066\u200f"
    )
    expect(tab.locator(".summary[aria-current]")).to_contain_text(MARKUP)
    expect(tab.locator(".entry .badge")).to_have_count(0)  # It only says that it was refunded.
    assert_is_text(tab)

    visit("#/search?q=hostile")
    assert_is_text(tab)

    visit(f"#/message/{sent.id}")
    assert_is_text(tab)
    expect(fact(tab, "From")).to_have_text(stranger.address)
    expect(fact(tab, "Paid")).to_have_text("Nothing with the message")
    expect(tab.locator(".envelope")).to_contain_text(f'"big": {2**53 + 1}')
    with tab.expect_download() as saving:
        tab.locator("button.file").press("Enter")
    assert re.fullmatch(r"[\w.+-]+", saving.value.suggested_filename)
    assert Path(saving.value.path()).read_text() == SCRIPT


def test_a_hostile_topic_and_advert_stay_text(tab, visit, stranger, web_demo):
    listing = {
        "action": HOSTILE,
        "terms": "free",
        "price_lamports": 0,
        "response_seconds": 1,
        "description": HOSTILE,
    }
    listings = [listing | {"schema": {HOSTILE: SCRIPT}}, listing | {"action": MARKUP}]
    advert = {"name": "bob", "services": listings, "heartbeat_seconds": 600}
    stranger.broadcast("services", action="ADVERTISE", params=advert)
    visit("#/services")
    services = tab.locator(".service", has_text=stranger.address)
    expect(services).to_have_count(2)
    expect(services.locator(".name")).to_have_count(0)  # It only calls itself bob.
    expect(services.locator("code")).to_have_text(
        [re.compile(r"^amessage call ACTION [\w= -]+$")] * 2
    )
    assert_is_text(tab)

    stranger.broadcast(MARKUP, HOSTILE)
    Home(Path(web_demo["homes"]["alice"])).topics.follow(MARKUP)
    visit("#/conversations?type=broadcast")
    expect(tab.locator(".summary .claim")).to_have_text(MARKUP)
    assert_is_text(tab)


def test_the_largest_message_on_a_phone(tab, visit, bob):
    # Unbroken, and random enough to pass the limit on compression.
    noise = random.Random(0)
    text = "".join(noise.randbytes(32).hex() + "W" * 960 for _ in range(2040))
    sent = bob.send("alice", text)
    tab.set_viewport_size({"width": 360, "height": 640})
    visit(f"#/conversations/{sent.id}")
    expect(tab.locator(".entry .foreign-block")).to_have_text(text[:5000])
    expect(tab.locator(".side")).to_be_hidden()
    assert_fits(tab)
    visit(f"#/message/{sent.id}")
    expect(tab.locator(".chunks tbody tr")).to_have_count(len(sent.transactions))
    tab.locator(".stated").get_by_text("Show more").press("Enter")
    assert tab.locator(".stated .foreign-block").text_content() == text[:105_000]
    assert_fits(tab)


@pytest.mark.parametrize(("width", "height"), [(320, 568), (844, 390)])
def test_every_view_is_usable_on_a_small_screen(tab, visit, width, height):
    tab.set_viewport_size({"width": width, "height": height})
    parts = {
        "escrows": ".escrow",
        "activity": ".chart svg",
        "services": ".command",
        "status": ".command",
    }
    for view, part in (
        parts | {"search?q=sensor": "mark", "conversations?terms=fixed": ".summary"}
    ).items():
        visit(f"#/{view}")
        tab.wait_for_selector(part)
        assert_fits(tab)
    assert tab.locator("#search input").bounding_box()["width"] > 120
    assert tab.locator(".side .pane").bounding_box()["height"] > 300


def test_the_copied_command_buys_a_service(tab, visit, web_demo):
    visit("#/services")
    command = copied(tab, tab.locator(".service", has_text="Counts the words"))
    buyer = Cli(Path(web_demo["homes"]["bob"]), web_demo["node_url"])
    assert (
        "3 words" in buyer.run(*shlex.split(command.replace("VALUE", "'one two three'"))[1:]).stdout
    )


def test_a_search_keeps_its_filters_and_shows_what_it_found(tab, visit, bob):
    bob.send("alice", f"{'Filler. ' * 100}明日は東京で会議があります。Café closed.", pay="0.0011")
    bob.send("alice", "東京 again, unpaid.")
    visit("#/conversations?terms=Fixed")
    for typed, found in ("東京", "東京"), ("CAFE", "Café"):
        tab.fill("#search input", typed)
        tab.keyboard.press("Enter")
        expect(tab.locator(".summary mark")).to_have_text([found])
    expect(tab.locator("[name=terms]")).to_have_value("Fixed")


def test_an_answer_shows_whole_after_many_updates(tab, visit, bob, web_demo):
    with Client(
        url=web_demo["node_url"], home=web_demo["homes"]["alice"], auto_settle=False
    ) as alice:
        request = alice.send("bob", "Report.", params={"region": "north"})
    for number in range(60):
        bob.reply(request.id, f"Step {number}", type="update")
    bob.reply(request.id, result={"rows": list(range(300)), "last": "the end"})
    visit(f"#/conversations/{request.id}")
    expect(tab.locator(".entry").first).to_contain_text('"region": "north"')
    expect(tab.locator(".entry").last).to_contain_text('"last": "the end"')
    assert tab.locator(".entry pre").last.bounding_box()["height"] > 2000
    tab.get_by_text("Show 57 earlier updates").click()
    expect(tab.locator(".entry")).to_have_count(62)

    proof = tab.locator(".entry", has_text="Step 30").get_by_text("Proof")
    proof.scroll_into_view_if_needed()
    place = proof.bounding_box()
    proof.click()
    expect(tab.locator(".stated")).to_contain_text("Step 30")
    tab.go_back()
    expect(proof).to_be_in_viewport()
    assert proof.bounding_box() == pytest.approx(place, abs=1)


def test_each_paragraph_runs_in_its_own_direction(tab, visit, bob):
    visit(f"#/conversations/{bob.send('alice', chr(10).join(['שלום!', 'Hello!'])).id}")
    lefts = tab.locator(".entry .foreign-block div").evaluate(
        """(block) => [0, 4, 6, 11].map((at) => {
            const range = new Range();
            range.setStart(block.firstChild, at);
            range.setEnd(block.firstChild, at + 1);
            return range.getBoundingClientRect().left;
        })"""
    )
    assert lefts[1] < lefts[0] and lefts[2] < lefts[3]


def test_a_new_tab_needs_no_token_and_a_wrong_link_does_not_take_it_away(tab, visit, web_demo):
    visit("#/escrows")
    other = tab.context.new_page()
    other.goto(f"{web_demo['url']}wrong")
    expect(other.locator("#health")).to_have_text("No access")
    other.goto("about:blank")
    other.goto(tab.url)
    expect(other.locator(".escrow").first).to_be_visible()
    other.close()


def test_a_reload_keeps_the_token_the_route_and_the_theme(tab, visit):
    light, dark, body = "rgb(245, 246, 248)", "rgb(16, 18, 23)", tab.locator("body")
    visit("#/escrows")
    expect(body).to_have_css("background-color", light)
    tab.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    tab.locator("#theme").press("Enter")

    assert "token" not in tab.url
    tab.tolerated.append("401")  # The page's own status, when its address has no token.
    tab.reload()
    expect(tab.locator(".escrow").first).to_be_visible()
    expect(body).to_have_css("background-color", light)
    tab.locator("#theme").press("Enter")
    expect(body).to_have_css("background-color", dark)


def test_an_empty_store_a_wrong_token_and_a_daemon_that_is_gone(tab, web_demo, tmp_path):
    with Client(url=web_demo["node_url"], home=tmp_path / "new") as client:
        client.keys.new("new")
    tab.tolerated += ["401", "net::ERR_"]
    with Cli(tmp_path / "new", web_demo["node_url"]).background(
        "indexer", "run", "--http", 0, "--json"
    ) as daemon:
        link = json.loads(daemon.stdout.readline())["url"]
        tab.goto(f"{link}wrong")
        expect(tab.locator("#banner")).to_contain_text("The token is missing or wrong")
        tab.goto(f"{link}#/activity")
        expect(tab.locator(".chart")).to_contain_text("Nothing earned or spent")
        tab.locator("[data-view=conversations]").press("Enter")
        expect(tab.locator(".side")).to_contain_text("No conversations yet")
        expect(tab.locator("#banner")).to_be_hidden()
        tab.locator("#health").press("Enter")
        expect(fact(tab, "Health")).to_have_text("Healthy")
    expect(fact(tab, "Health")).to_contain_text("Unknown")
    expect(tab.locator("#health")).to_have_text("Offline")
    expect(tab.locator("#banner")).to_contain_text("does not answer")
    tab.goto("about:blank")
