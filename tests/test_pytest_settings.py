"""pytest runs with the project's settings or not at all, and the reason says what the recipe lacks."""

import pytest
from support import run, write_files, write_project

pytestmark = pytest.mark.engine

WARNS = "import warnings\ndef test_warns(): warnings.warn('old')\n"


@pytest.mark.parametrize(
    ("files", "lacking"),
    [
        ({"pytest.ini": "[pytest]\naddopts = --cov=x\nfilterwarnings = error"}, "pytest-cov"),
        ({"pytest.ini": "[pytest]\naddopts = --strict-config\ntimeout = 5"}, "pytest-timeout"),
        ({"pytest.ini": "[pytest]\naddopts = -p xdist"}, "pytest-xdist"),
        ({"pytest.ini": "[pytest]\nrequired_plugins = pytest-mock"}, "pytest-mock"),
        ({"conftest.py": "import absent"}, "the package that has the module `absent`"),
        (
            {
                "pytest.ini": "[pytest]\naddopts = --strict-markers",
                "tests/test_b.py": "import pytest\n@pytest.mark.asyncio\ndef test_b(): pass",
            },
            "pytest-asyncio",
        ),
        ({"pytest.ini": "[pytest]\naddopts = --strict-config"}, None),
    ],
)
def test_settings_that_need_a_missing_package_fail_the_suite(tmp_path, files, lacking):
    write_files(tmp_path, {"tests/test_a.py": WARNS, **files})
    scenario = {"suite": {"runner": "pytest", "project": "../..", "paths": "../../tests"}}
    cell = run(write_project(tmp_path, {"s": scenario}, {"py": {"pip": "pytest"}}), "sandbox").cell("s")
    assert cell["verdict"] == ("fail" if lacking else "pass"), cell["output"]
    assert (f"Add {lacking} to the framework's recipe" in cell["reason"]) == bool(lacking), cell["reason"]
