"""Reading the explorer's page as a person would."""


def fact(scope, term):
    return scope.locator(f"dt:text-is('{term}') + dd")


def copied(tab, scope):
    """What its Copy button puts on the clipboard."""
    scope.get_by_role("button", name="Copy").click()
    scope.get_by_role("button", name="Copied").wait_for()
    return tab.evaluate("navigator.clipboard.readText()")


def assert_fits(tab):
    """Nothing makes the page or one of its panes scroll sideways."""
    boxes = tab.locator("html, main, .pane, .card")
    assert (
        boxes.evaluate_all(
            "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.className)"
        )
        == []
    )
