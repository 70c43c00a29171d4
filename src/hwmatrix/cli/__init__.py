"""The command line. Each subcommand imports its work when it runs, so that `--help` is quick."""

import gc
import importlib
import os
import pkgutil
import signal
import sys
from typing import NoReturn

import click

import hwmatrix
from hwmatrix.errors import HwmatrixError

_INTERRUPTED = 130


def _show_logs(context: click.Context, option: click.Parameter, verbose: bool) -> None:
    if verbose:
        from hwmatrix.base.logs import show_logs

        show_logs()


_verbose = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_logs,
    help="Log each external command, and each decision to reuse or rebuild, to standard error.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(hwmatrix.__version__, prog_name="hwmatrix")
@_verbose
def command() -> None:
    """Replay crash reproducers across CPUs, CUDA states, framework versions and JDKs."""


for _module in pkgutil.iter_modules(__path__):
    if _module.name != "options":
        # Subcommands take the option too, since nox passes its arguments on after the subcommand.
        command.add_command(_verbose(importlib.import_module(f"{__name__}.{_module.name}").command))


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage, so collecting only delays it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(command.main(prog_name="hwmatrix", standalone_mode=False) or 0)
    except click.Abort:
        _fail("interrupted", _INTERRUPTED)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except HwmatrixError as error:
        _fail(str(error), error.exit_code)
    except Exception as error:
        if os.environ.get("HWMATRIX_DEBUG"):
            raise
        advice = "" if isinstance(error, OSError) else "\nThis is a bug; HWMATRIX_DEBUG=1 shows where."
        _fail(f"{type(error).__name__}: {error}{advice}", HwmatrixError.exit_code)


def _fail(message: str, exit_code: int) -> NoReturn:
    from hwmatrix.reports.terminal.console import make_console, terminal_text

    make_console(stderr=True).print(terminal_text("error:", "bold red"), terminal_text(message))
    sys.exit(exit_code)
