"""index.html and signoff.html, in a real Chromium."""

# The fixtures that are imported below are also the names of parameters.
# ruff: noqa: F811

import re

import pytest
from browsing import CRASH, NEW, OLD, browser, reports, visit  # noqa: F401
from playwright.sync_api import expect
from reporting import call_on, hostile_results, make_results, save, small_project, with_cells

pytestmark = pytest.mark.engine


def test_the_verdict_comes_first_then_news_causes_and_grids(visit, reports):
    page = visit(reports / "index.html")
    expect(page.locator("h1")).to_have_text("Failed: 2 unexpected verdicts in 6 cells")
    sections = page.locator("main > section").evaluate_all("all => all.map(each => each.id)")
    assert sections == ["new", "causes", "grids", "history", "tested"]
    expect(page.locator("#new li")).to_have_text([f"pass → fail {OLD}"])
    expect(page.locator(".cause summary b")).to_have_text(["2 cells", "1 cell", "1 cell"])


def test_a_cell_opens_to_its_evidence_and_can_be_linked_to(visit, reports):
    page = visit(reports / "index.html")
    page.locator(".piece").get_by_role("button", name="fail new").click()
    for shown in (page, visit(reports / "index.html", "#" + page.url.partition("#")[2])):
        for text in (
            "libx.so",
            "cpu cpuid",
            f"output of {OLD}",
            f"run --cell {OLD}",
            "First failed 2030-01-02",
        ):
            expect(shown.get_by_role("dialog")).to_contain_text(text)


def test_filters(visit, reports):
    page = visit(reports / "index.html")
    shown = page.locator(".piece button:visible")
    page.locator("#verdict").select_option("fail")
    expect(shown).to_have_count(2)
    page.locator("[data-axis=python]").select_option("3.10")
    expect(shown).to_have_count(1)
    expect(page.locator("#shown")).to_have_text("1 of 6 cells")
    page.get_by_role("button", name="Clear").click()
    expect(shown).to_have_count(6)
    page.get_by_role("searchbox").fill("WHY known")
    expect(shown).to_have_text(["known"])


def filter_and_open(page):
    page.locator("#verdict").select_option("fail")
    page.get_by_role("searchbox").fill("py3.11")
    page.locator(".piece button:visible").click()
    expect(page.locator("#cell-id")).to_have_text(OLD)


def expect_the_filtered_list(page):
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page).to_have_url(re.compile(r"index\.html$"))
    expect(page.locator("#verdict")).to_have_value("fail")
    expect(page.get_by_role("searchbox")).to_have_value("py3.11")
    expect(page.locator(".piece button:visible")).to_have_count(1)


def test_back_returns_to_the_list_with_its_filter_and_forward_to_the_cell(visit, reports):
    page = visit(reports / "index.html")
    filter_and_open(page)
    page.go_back()
    expect_the_filtered_list(page)
    page.go_forward()
    expect(page.get_by_role("dialog")).to_contain_text(OLD)
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text(OLD)
    page.go_back()
    expect_the_filtered_list(page)


def test_the_filter_survives_a_visit_to_another_page(visit, reports):
    page = visit(reports / "index.html")
    filter_and_open(page)
    page.get_by_role("button", name="Close").click()
    expect_the_filtered_list(page)
    page.goto("about:blank")
    page.go_back()
    expect_the_filtered_list(page)


def test_closed_cells_leave_nothing_to_go_back_through(visit, reports):
    page = visit(reports / "index.html")
    filter_and_open(page)
    for key in ("Escape", "Enter", "Escape", "Enter", "Escape"):
        page.keyboard.press(key)
    expect_the_filtered_list(page)
    page.go_back()
    expect(page).to_have_url("about:blank")


def test_a_linked_cell_closes_to_the_list(visit, reports):
    page = visit(reports / "index.html", f"#{OLD}")
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url((reports / "index.html").as_uri())
    expect(page.locator(".piece button:visible")).to_have_count(6)


def test_the_keyboard_alone_is_enough(visit, reports):
    page = visit(reports / "index.html")
    page.get_by_role("button", name="Clear").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#cell-id")).to_have_text(NEW)
    for key in ("Escape", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#cell-id")).to_have_text(OLD)


def test_hostile_text_stays_text(visit, tmp_path):
    results = hostile_results(small_project(tmp_path))
    earlier = save(tmp_path / "earlier.json", make_results(tmp_path) | {"commit": "<img src=x>"})
    out = call_on(tmp_path, "report", [results], "--history", earlier).reports
    call_on(tmp_path, "signoff", [results], "--baseline", earlier)
    text = "<script>window.owned=1</script><img src=x onerror=window.owned=1> ]]> \\x00 \\x1b[31m \\udcff"

    index = visit(out / "index.html")
    index.locator(".piece .fail").click()
    expect(index.locator("dialog pre").last).to_contain_text(text)
    for page in (index, visit(out / "signoff.html")):
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("img, a, main script, dialog script")).to_have_count(0)
        assert page.evaluate("window.owned") is None


def test_a_cell_shows_its_counts_notes_and_files(visit, tmp_path):
    tests = [{"name": f"t{n}", "outcome": each} for n, each in enumerate(("passed", "skipped", "crashed"))]
    wheel = {"version": "1", "sha256": "d" * 64, "layer": "own", "file": "mine-1.whl", "path": "mine-1.whl"}
    cell = CRASH | {"tests": tests, "notes": ["It fell back to 1.0."], "resolved": {"mine": wheel}}
    reports = call_on(tmp_path, "report", [make_results(small_project(tmp_path), {OLD: cell})]).reports
    page = visit(reports / "index.html", f"#{OLD}")
    for text in ("1 passed, 0 failed, 1 skipped, 1 crashed", "It fell back to 1.0.", "mine-1.whl", "d" * 64):
        expect(page.get_by_role("dialog")).to_contain_text(text)
        expect(page.locator("header, main").get_by_text(text)).to_be_visible()


@pytest.mark.parametrize(
    ("cell", "untrue"),
    [
        ({"verdict": "unavailable", "output": "", "seconds": 0}, "printed nothing|in cells/"),
        ({"verdict": "error", "output": "", "seconds": 0}, "printed nothing|in cells/|First failed"),
        (
            {"verdict": "fixed", "diagnosis": {"kind": "none", "summary": "It ran as expected."}},
            "as expected|First failed",
        ),
    ],
)
def test_a_cell_says_nothing_that_is_untrue_of_its_verdict(visit, tmp_path, cell, untrue):
    earlier = save(tmp_path / "earlier.json", make_results(small_project(tmp_path)))
    results = make_results(tmp_path, {OLD: cell}, night=1)
    page = visit(
        call_on(tmp_path, "report", [results], "--history", earlier).reports / "index.html", f"#{OLD}"
    )
    expect(page.locator("#cell-state")).to_have_text(cell["verdict"])
    expect(page.get_by_role("dialog")).not_to_contain_text(re.compile(untrue))
    expect(page.locator("#causes h2")).not_to_contain_text("Failures")


def test_a_large_page_shows_every_cell_and_keeps_the_output_of_failures(visit, tmp_path):
    results = make_results(small_project(tmp_path))
    cells = [
        results["cells"][0]
        | {
            "id": f"c{n}",
            "axes": {"framework": f"lib@{n // 5}", "cpu": f"cpu{n % 5}"},
            "output": f"{n} " * 800,
        }
        for n in range(2000)
    ]
    cells[-1] |= CRASH
    index = call_on(tmp_path, "report", [with_cells(results, cells)]).reports / "index.html"
    page = visit(index)
    expect(page.locator(".piece button")).to_have_count(2000)
    page.locator(".piece .fail").click()
    expect(page.get_by_role("dialog")).to_contain_text("1999 1999")
    expect(visit(index, "#c1998").get_by_role("dialog")).to_contain_text("Left out")
