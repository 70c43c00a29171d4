"""index.html and signoff.html, in a real Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reporting import call_on, hostile_results, make_results, name, save, small_project, with_cells
from support import write_files

pytestmark = pytest.mark.engine

OLD, NEW = name("Nehalem"), name("Haswell")
CRASH = {
    "verdict": "fail",
    "reason": "It crashed.",
    "diagnosis": {"kind": "illegal-instruction", "summary": "SIGILL", "feature": "avx", "library": "libx.so"},
}
OTHERS = {
    name("Nehalem", "3.10"): CRASH,
    name("Nehalem", "3.12"): "known",
    name("Haswell", "3.12"): "unavailable",
}


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert found, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser):
    """Opens a page alone and offline. It may raise no error, and load nothing else."""
    troubles, pages = [], []

    def visit(path, fragment="", **options):
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or troubles.append(request))
        page.goto(path.as_uri() + fragment)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not troubles


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("pages"))
    earlier = save(project / "earlier.json", make_results(project, OTHERS))
    results = make_results(project, OTHERS | {OLD: CRASH}, night=1)
    call_on(project, "signoff", [results], "--baseline", earlier)
    return call_on(project, "report", [results], "--history", earlier).reports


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


CONTRAST = """(chip) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, n) => sum + v * [0.2126, 0.7152, 0.0722][n], 0.05);
  const style = getComputedStyle(chip);
  const ground = style.backgroundColor.startsWith("rgba") ? getComputedStyle(chip.closest("header")) : style;
  const ratio = light(style.color) / light(ground.backgroundColor);
  return [getComputedStyle(chip, "::before").content, Math.max(ratio, 1 / ratio), style.color];
}"""


def test_each_verdict_has_its_own_shape_and_reads_well_in_light_and_dark(visit, tmp_path):
    results = make_results(small_project(tmp_path))
    verdicts = ("pass", "known", "fail", "fixed", "flaky", "error", "unavailable", "pass")
    results = with_cells(
        results, [results["cells"][0] | {"id": str(n), "verdict": v} for n, v in enumerate(verdicts)]
    )
    results["cells"].pop()
    index = call_on(tmp_path, "report", [results]).reports / "index.html"
    inks = []
    for scheme in ("light", "dark"):
        chips = visit(index, color_scheme=scheme).locator(".tally .chip").all()
        shapes, contrasts, ink = zip(*(chip.evaluate(CONTRAST) for chip in chips), strict=True)
        assert len(set(shapes)) == 8
        assert min(contrasts) >= 4.5
        inks.append(ink)
    assert inks[0] != inks[1]


@pytest.mark.parametrize("file", ["index.html", "signoff.html"])
def test_it_fits_a_phone(visit, reports, file):
    page = visit(reports / file, viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


LONG = "W" * 400
OVERFLOWING = """() => [...document.querySelectorAll("html, dialog[open], dialog[open] *, .verdict, .card")]
  .filter((each) => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
  .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def long_words(tmp_path_factory):
    """Reports in which every text that a user can choose is one long word."""
    project = small_project(tmp_path_factory.mktemp("long"))
    texts = dict.fromkeys(("reason", "output", "rerun"), LONG) | {"notes": [LONG]}
    texts["tests"] = [{"name": LONG, "outcome": "failed", "message": LONG}]
    texts["resolved"] = {LONG: dict.fromkeys(("version", "layer", "file"), LONG) | {"sha256": "a" * 64}}
    results = make_results(project, {OLD: CRASH | texts, NEW: {"verdict": "known", **texts}}, night=1)
    cells = [
        cell | {"id": cell["id"] + LONG, "axes": cell["axes"] | {"framework": LONG, LONG: cell["id"]}}
        for cell in results["cells"]
    ]
    results = with_cells(results, cells) | {"scenarios": {"load": {"title": LONG}}, "notes": [LONG]}
    waiver = {"when": {"cpu": "Nehalem"}, "reason": LONG, "owner": LONG, "expires": "2099-01-01"}
    write_files(project, {"waivers.yaml": {"waivers": [waiver]}})
    earlier = save(project / "earlier.json", make_results(project))
    assert call_on(project, "signoff", [results], "--waivers", "waivers.yaml", "--baseline", earlier).code < 2
    return call_on(project, "report", [results], "--history", earlier).reports


@pytest.mark.parametrize("width", [360, 700, 1200])
def test_long_words_break_no_layout(visit, long_words, width):
    signoff = visit(long_words / "signoff.html", viewport={"width": width, "height": 800})
    expect(signoff.locator("#waivers")).to_contain_text(LONG)
    assert signoff.evaluate(OVERFLOWING) == []
    index = visit(long_words / "index.html", viewport={"width": width, "height": 800})
    index.locator(".piece .fail").click()
    assert index.evaluate(OVERFLOWING) == []
    assert index.locator("dialog form").bounding_box()["height"] < 200


def test_the_signoff_prints_on_white_within_the_page(visit, reports):
    page = visit(reports / "signoff.html", color_scheme="dark", viewport={"width": 690, "height": 1000})
    page.emulate_media(media="print")
    expect(page.locator("h1")).to_have_text("NO-GO")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert page.evaluate("document.documentElement.scrollWidth") == 690


def test_hostile_text_stays_text(visit, tmp_path):
    results = hostile_results(small_project(tmp_path))
    earlier = save(tmp_path / "earlier.json", make_results(tmp_path) | {"commit": "<img src=x>"})
    call_on(tmp_path, "signoff", [results], "--baseline", earlier)
    out = call_on(tmp_path, "report", [results], "--history", earlier).reports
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
