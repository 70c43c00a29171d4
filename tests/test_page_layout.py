"""How index.html and signoff.html look in a real Chromium: contrast, widths and print."""

# The fixtures that are imported below are also the names of parameters.
# ruff: noqa: F811

import pytest
from browsing import CRASH, NEW, OLD, browser, reports, visit  # noqa: F401
from playwright.sync_api import expect
from reporting import call_on, make_results, save, small_project, with_cells
from support import write_files

pytestmark = pytest.mark.engine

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
    out = call_on(project, "report", [results], "--history", earlier).reports
    assert call_on(project, "signoff", [results], "--waivers", "waivers.yaml", "--baseline", earlier).code < 2
    return out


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
