"""Every command in the README and the tutorials runs, and prints what the page shows."""

import re

import pytest
from manual import code_blocks, follow
from support import CHECKOUT, write_files

pytestmark = pytest.mark.engine

README_STEPS = code_blocks(CHECKOUT / "README.md", "sh", "text")
SET_UP_STEPS = 3
NARROWING = {"./dev matrix": "--profile smoke", "./dev tests": "tests/test_covering.py"}
"""In full, the first takes minutes and the second would run this test again."""


@pytest.mark.parametrize(("page", "blocks"), [("tutorial.md", 12), ("tutorial-java.md", 5)])
def test_the_tutorial(tmp_path, page, blocks):
    steps = code_blocks(CHECKOUT / "docs" / page, "sh", "text")
    assert len(steps) == blocks
    write_files(tmp_path, {"gitconfig": "[user]\nname = A reader\nemail = reader@example.org\n"})
    follow(steps, tmp_path, tmp_path / "where", GIT_CONFIG_GLOBAL=str(tmp_path / "gitconfig"))


def test_the_readmes_set_up_commands(clone, tmp_path):
    """Run the real `./dev` in a fresh copy, where it makes its own environments."""
    # It would also install missing system packages, which a test must not do.
    refusal = '#!/bin/sh\necho "A prerequisite is missing. Run ./dev tests first." >&2\nexit 1\n'
    for program in ("bin/apt-get", "bin/sudo"):
        (write_files(tmp_path, {program: refusal}) / program).chmod(0o755)

    def narrowed(block):
        return re.sub(r"(?m)^\./dev \w+(?= +#|$)", lambda found: f"{found[0]} {NARROWING[found[0]]}", block)

    steps = [(language, narrowed(block)) for language, block in README_STEPS[:SET_UP_STEPS]]
    follow(steps, clone, tmp_path / "where", PATH=str(tmp_path / "bin"), PYTHONPATH="")
    assert (clone / "reports" / "index.html").exists()


def test_the_readmes_other_commands(clone, tmp_path):
    steps = README_STEPS[SET_UP_STEPS:]
    assert steps
    assert not [block for _, block in steps if "./dev" in block]
    tools = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    follow(steps, clone, tmp_path / "where", PATH=str(tmp_path / "bin"), PYTHONPATH="", **tools)
    assert (tmp_path / "bin" / "hwmatrix").exists()
