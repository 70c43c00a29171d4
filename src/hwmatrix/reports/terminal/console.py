"""A console on which text from users and scenarios stays text."""

from rich.console import Console
from rich.text import Text

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.results import Verdict

STYLES = {
    Verdict.PASS: "green",
    Verdict.KNOWN: "cyan",
    Verdict.FAIL: "bold red",
    Verdict.FIXED: "bold magenta",
    Verdict.FLAKY: "bold yellow",
    Verdict.UNAVAILABLE: "dim",
    Verdict.ERROR: "bold red reverse",
}


def make_console(stderr: bool = False) -> Console:
    """Make a console that never wraps lines, so that a command can be copied and a log searched."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 400
    return console


def terminal_text(text: str, style: str = "") -> Text:
    """Make styled text that holds nothing that a terminal or a GitHub Actions runner would obey."""
    return Text(safe_for_terminal(text), style)
