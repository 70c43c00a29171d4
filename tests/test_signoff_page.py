"""signoff.html as an auditor sees it, in a real Chromium."""

import hashlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reporting import call_on, make_results, name
from support import make_wheel, shell, write_files, write_project

pytestmark = pytest.mark.engine

RELEASE = "v1.0 <script>window.owned=1</script>"


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """The page of a GO with a waiver, a tested wheel and an untested one, and the tested wheel's digest."""
    folder = tmp_path_factory.mktemp("signoff")
    axes = {"cpu": ["Nehalem", "Haswell"], "python": ["3.10", "3.11", "3.12"]}
    write_project(folder, {"load": shell("true")}, {"py": {"pip": ["dist/*.whl"]}}, **axes)
    wheel = make_wheel(folder / "dist", "mylib", {})
    make_wheel(folder / "dist", "mylib", {}, tag="cp311-cp311-" + ".".join(["macosx_11_0_universal2"] * 5))
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    results = make_results(folder, {name("Nehalem"): "fail"})
    for cell in results["cells"]:
        cell["resolved"]["mylib"] = {"version": "1.0", "sha256": sha256, "layer": "py", "file": wheel.name}
    waiver = {
        "when": {"python": "3.11"},
        "reason": "Agreed" * 60,
        "owner": "runtime team",
        "expires": "2099-01-31",
    }
    write_files(folder, {"waivers.yaml": {"waivers": [waiver]}})
    options = ("--release", RELEASE, "--artifact", wheel, "--waivers", "waivers.yaml")
    outcome = call_on(folder, "signoff", [results | {"inputs": {}}], *options)
    assert outcome.code == 0, outcome
    return outcome.reports / "signoff.html", sha256


def test_it_shows_what_an_auditor_needs_and_fits_a_phone(signed):
    path, sha256 = signed
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        page.goto(path.as_uri())
        expected = {
            "#release": [RELEASE, "c0ffee"],
            ".artifact:not(.untested)": ["dist/mylib-1.0-py3-none-any.whl", sha256, name("Haswell", "3.12")],
            ".artifact.untested": ["macosx_11_0_universal2.whl", "No cell tested it"],
            "#waivers": ["runtime team", "2099-01-31", name("Nehalem")],
        }
        for selector, texts in expected.items():
            for text in texts:
                expect(page.locator(selector)).to_contain_text(text, use_inner_text=True)
        assert page.evaluate("window.owned") is None
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
