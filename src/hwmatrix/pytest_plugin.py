"""The pytest entry point. It adds options, and loads nothing more until `--hwmatrix` asks for it."""

import pytest

from hwmatrix.engines.registry import ENGINES


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hwmatrix", "hardware-compatibility cells as tests").addoption
    add("--hwmatrix", action="store_true", help="Make each cell of the matrix a test.")
    add("--hwmatrix-file", default="matrix.yaml", metavar="FILE", help="The matrix file.")
    add("--hwmatrix-profile", metavar="NAME", help="A profile of the matrix.")
    add("--hwmatrix-scenario", action="append", default=[], metavar="GLOB", help="Only these scenarios.")
    add("--hwmatrix-only", action="append", default=[], metavar="AXIS=VALUE", help="Only these values.")
    add("--hwmatrix-engine", choices=list(ENGINES), help="The engine.")
    add("--hwmatrix-mask", choices=["qemu", "native", "auto"], help="How CPUs are masked.")
    add("--hwmatrix-allow-unavailable", action="store_true", help="Accept that some cells are unavailable.")
    add("--hwmatrix-out", default="reports", metavar="DIR", help="Where each cell's folder goes.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("hwmatrix"):
        from hwmatrix.pytest_cells import Cells

        config.pluginmanager.register(Cells(config), "hwmatrix-cells")
