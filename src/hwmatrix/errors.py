"""The errors that users see. Each class has one exit code, and `cli` catches them once."""

from hwmatrix.credentials import without_credentials


class HwmatrixError(Exception):
    """An error for the user to read. Its message says what failed, why, and what to try."""

    exit_code = 3

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class InputError(HwmatrixError):
    """A file, a flag or a selection is wrong."""

    exit_code = 2


class PrerequisiteError(HwmatrixError):
    """This host lacks something that every cell needs."""


class CellError(HwmatrixError):
    """The harness could not set up, run or prove a cell. Other cells go on."""


class UnmaskableError(CellError):
    """The mask stopped a program that it could not check."""


class UncheckedError(CellError):
    """A program's own check cannot run in a cell, under any mask."""


class NotPublishedError(CellError):
    """A registry answered, but it has no package that fits."""


class UnavailableError(HwmatrixError):
    """This host cannot provide a cell."""
