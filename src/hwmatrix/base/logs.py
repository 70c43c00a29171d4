"""Logging. Modules log with the standard library at the DEBUG level, and `--verbose` shows that."""

import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.credentials import argument_without_credentials, without_credentials

_logger = logging.getLogger("hwmatrix")


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe_for_terminal(without_credentials(super().format(record)))


def show_logs() -> None:
    """Write hwmatrix's own log to standard error."""
    if not is_verbose():
        handler = logging.StreamHandler()
        handler.setFormatter(_SafeFormatter())
        _logger.addHandler(handler)
        _logger.setLevel(logging.DEBUG)


def is_verbose() -> bool:
    return bool(_logger.handlers)


def log_command(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> None:
    """Log an external command on one line, as it would be typed in bash. `env` is its whole environment."""
    if _logger.isEnabledFor(logging.DEBUG):
        words = (argument_without_credentials(str(word)) for word in (*_env_prefix(env, cwd), *command))
        _logger.debug("$ %s", " ".join(map(_quote, words)))


def _env_prefix(env: Mapping[str, str] | None, cwd: Path | None) -> list[str]:
    """Return the `env` command that turns our own environment into this one, without repeating the rest."""
    options = [f"--chdir={cwd}"] if cwd else []
    if env is not None:
        options += [f"--unset={name}" for name in os.environ if name not in env] if env else ["-i"]
        options += [f"{name}={value}" for name, value in env.items() if os.environ.get(name) != value]
    return ["env", *options] if options else []


def _quote(word: str) -> str:
    """Quote a word. If it has line breaks or something that a terminal would obey, use bash's $'…' form."""
    if word.isprintable() and safe_for_terminal(word) == word:
        return shlex.quote(word)
    escaped = re.sub(rb"[^\w ./=-]", lambda found: b"\\x%02x" % ord(found[0]), os.fsencode(word))
    return f"$'{escaped.decode()}'"
