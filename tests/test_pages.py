"""index.html and signoff.html, in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reporting import call_on, hostile_results, make_results, name, save, small_project, with_cells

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
    expect(page.locator("h1")).to_have_text("Failed: 2 surprises in 6 cells")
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


def test_a_large_page_shows_every_cell_and_keeps_the_output_of_surprises(visit, tmp_path):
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
