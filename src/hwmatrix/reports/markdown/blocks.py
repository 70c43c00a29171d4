"""Markdown in which text from users and scenarios stays text, and whose size is bounded."""

import html
import re
from collections.abc import Iterable, Sequence

from hwmatrix.analysis.wording import clip
from hwmatrix.base.text import escape_controls, head_and_tail

MAX_BYTES = 60_000
"""A pull request's comment holds 65,536 characters, and a step summary 1 MiB."""

_CUT = "*The rest is left out to keep this short. The HTML page has more.*"


def text(raw: str, limit: int = 400) -> str:
    """One line that is safe in a paragraph, a list or a table."""
    line = re.sub(
        r"[\\`*_\[\]|~#$]|^[-+]|(?<=^\d)[.)]", r"\\\g<0>", clip(" ".join(escape_controls(raw).split()), limit)
    )
    return _escape(line)


def code(raw: str) -> str:
    return f"`{raw}`" if re.fullmatch(r"[\w@+,./=-][\w@+,./= -]{0,400}", raw, re.ASCII) else text(raw)


def preformatted(raw: str, limit: int) -> str:
    """Unlike a fence, nothing inside can close it."""
    return f"<pre>{_escape(head_and_tail(escape_controls(raw).strip(), limit))}</pre>"


def bullets(items: Sequence[str], limit: int) -> str:
    """The items are Markdown already."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "\n".join(f"- {item}" for item in (*items[:limit], *more))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], limit: int) -> str:
    """The cells are Markdown already."""
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows[:limit])]
    more = ["", f"and {len(rows) - limit:,} more"] if len(rows) > limit else []
    return "\n".join(lines + more)


def folded(title: str, *blocks: str) -> str:
    return "\n\n".join(
        [f"<details><summary>{_escape(escape_controls(title))}</summary>", *blocks, "</details>"]
    )


def document(blocks: Iterable[str], limit: int = MAX_BYTES) -> bytes:
    """Whole blocks, for as long as they fit."""
    kept, room = [], limit - len(_CUT) - 1
    for block in filter(None, blocks):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return ("\n\n".join(kept) + "\n").encode()


def _escape(raw: str) -> str:
    """The file may also be printed into an Actions log, where `::` and `##[` start a command."""
    return html.escape(raw, quote=False).replace("::", "&#58;&#58;").replace("##[", "#&#35;[")
