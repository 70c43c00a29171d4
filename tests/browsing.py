"""Fixtures for the tests that open the pages in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from reporting import call_on, make_results, name, save, small_project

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
def reports(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("pages"))
    earlier = save(project / "earlier.json", make_results(project, OTHERS))
    results = make_results(project, OTHERS | {OLD: CRASH}, night=1)
    out = call_on(project, "report", [results], "--history", earlier).reports
    call_on(project, "signoff", [results], "--baseline", earlier)
    return out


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
