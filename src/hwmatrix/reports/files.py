"""Writes a run's report files."""

from pathlib import Path

from hwmatrix.files import write_whole
from hwmatrix.reports.junit import junit_xml
from hwmatrix.results import Results


def write_reports(results: Results, out: Path) -> None:
    write_whole(out / "results.json", results.model_dump_json(indent=1).encode())
    write_whole(out / "junit.xml", junit_xml(results))
