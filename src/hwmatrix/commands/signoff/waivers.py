"""The waivers file: surprises that someone has agreed to ship, until a date."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator

from hwmatrix.base.document import Document, OneOrMany, Section
from hwmatrix.base.text import unknown_name
from hwmatrix.config.cpu_file import CpuFiles
from hwmatrix.config.matrix import FormatVersion
from hwmatrix.config.selector import Selector
from hwmatrix.results import CellResult, Verdict

BLOCKING = (Verdict.FAIL, Verdict.ERROR, Verdict.FLAKY, Verdict.FIXED, Verdict.UNAVAILABLE)


def _parse_date(text: object) -> date:
    """Only year first: 01/02/2027 is two different days."""
    found = re.fullmatch(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})", str(text).strip())
    if not found:
        raise ValueError(f"'{text}' is not a date as YEAR-MONTH-DAY; write it like 2027-01-31")
    try:
        return date(int(found[1]), int(found[3]), int(found[4]))
    except ValueError as error:
        raise ValueError(f"'{text}' is not a date: {error}") from None


def _parse_verdict(text: object) -> Verdict:
    if (name := str(text).strip().lower()) not in BLOCKING:
        raise ValueError(unknown_name("verdict to waive", str(text), BLOCKING))
    return Verdict(name)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("a waiver needs a `reason` and an `owner`, and neither may be blank")
    return text.strip()


class Waiver(Section, frozen=True):
    when: Annotated[OneOrMany[Selector], Field(min_length=1)]
    verdict: Annotated[
        OneOrMany[Annotated[Verdict, PlainValidator(_parse_verdict, json_schema_input_type=str)]],
        Field(min_length=1),
    ] = list(BLOCKING)
    reason: Annotated[str, AfterValidator(_not_blank)]
    owner: Annotated[str, AfterValidator(_not_blank)]
    expires: Annotated[date, PlainValidator(_parse_date, json_schema_input_type=date)]
    """The last day, in UTC, on which it holds."""

    def covers(self, cell: CellResult) -> bool:
        values = {**cell.axes, "scenario": cell.scenario}
        try:
            return cell.verdict in self.verdict and any(selector.matches(values) for selector in self.when)
        except ValueError:  # Results may hold a CPU whose features this checkout cannot look up.
            return False

    @property
    def selection(self) -> str:
        selectors = (
            ", ".join(
                f"{axis}: {' or '.join(condition.text for condition in conditions)}"
                for axis, conditions in selector.conditions.items()
            )
            for selector in self.when
        )
        verdicts = "" if set(self.verdict) == set(BLOCKING) else f" (if {' or '.join(self.verdict)})"
        return "; or ".join(text or "every cell" for text in selectors) + verdicts


class WaiversFile(Section, frozen=True):
    version: FormatVersion = 1
    waivers: OneOrMany[Waiver] = []


def load_waivers(path: Path, matrix_folder: Path) -> list[Waiver]:
    """Names are not held against the matrix: a waiver for a scenario that is gone is merely unused."""
    document = Document(path)
    if isinstance(document.data, list):
        raise document.error([], "put the list under a `waivers:` key")
    return document.validate(WaiversFile, {"cpu_files": CpuFiles(matrix_folder)}).waivers
