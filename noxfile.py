# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "filelock>=3.24", "nox>=2025.5.1", "packaging>=24", "platformdirs>=4", "pydantic>=2.11",
#     "PyYAML>=6.0.1", "tomli-w>=1", "uv>=0.9",
# ]
# ///
"""The sessions of this checkout. The dependencies above are just enough to read matrix.yaml."""

import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "src"))
from hwmatrix.nox_sessions import add_matrix_sessions

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Many images set it, and each start then takes seconds.

add_matrix_sessions(install=["-e", "."])


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and on the source strict mypy and the check that imports go one way."""
    session.install("-e", ".", "--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, on every engine. With `-- -m "not engine"`, only the quick ones."""
    session.install("-e", ".", "--group", "test")
    session.run("pytest", "-n", "auto", "--maxprocesses=4", "--dist=loadfile", *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """Install the lowest version that pyproject.toml allows of each dependency, and run cells with them."""
    session.install("--resolution", "lowest-direct", "--upgrade", "-e", ".")
    session.install("hypothesis", "pytest-xdist", "ziglang>=0.14,<0.18")
    tests = [f"tests/test_{name}.py" for name in ("matching", "fronts", "verbose")]
    tests += ["tests/test_engine_choice.py::test_selinux_and_remapped_ids_get_their_options"]
    tests += ["tests/test_scan.py::test_the_same_on_arm"]
    tests += ["tests/test_stacks.py::test_signed_return_addresses_are_unwound"]
    session.run("pytest", "-k", "not docker", *tests, *session.posargs)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that CI leaves to the nightly workflow: long repetitions, and many real packages."""
    session.install("-e", ".", "--group", "test")
    session.run("pytest", "--slow", "-m", "slow", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzz the C that reads other people's files, on one core. It takes 20 minutes, or `-- MINUTES`."""
    session.install("-e", ".")
    session.run("python", "tests/fuzzing.py", str(session.cache_dir / "fuzz"), *(session.posargs or ["20"]))


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure the figures of docs/performance.md. Name some benchmarks after -- to run only those."""
    session.install("-e", ".")
    session.run("python", "benchmarks/speed.py", *session.posargs)


@nox.session(default=False)
def bench_masks(session: nox.Session) -> None:
    """Time the same cells on the host, under the native mask and under QEMU."""
    session.install("-e", ".")
    session.run("python", "benchmarks/masks.py", *session.posargs)


@nox.session(default=False)
def bench_coverage(session: nox.Session) -> None:
    """Time the same cells with coverage and without, and `cpus --for`."""
    session.install("-e", ".", "pip")
    session.run("python", "benchmarks/coverage_cost.py")


@nox.session(default=False)
def bench_real_kernels(session: nox.Session) -> None:
    """Time the same Arm cells under QEMU's user mode and on real kernels, and compare their tests."""
    session.install("-e", ".")
    session.run("python", "benchmarks/real_kernels.py")


@nox.session(default=False)
def bench_runners(session: nox.Session) -> None:
    """Time suites in a `host` cell against their own commands. Give folders and commands after --."""
    session.install("-e", ".")
    session.run("python", "benchmarks/runners.py", *session.posargs)


@nox.session(default=False)
def bench_gpus(session: nox.Session) -> None:
    """Time `check --gpu` on torch with its dependencies. It needs 15 GB of disk."""
    session.install("-e", ".", "pip")
    session.run("python", "benchmarks/gpus.py")


@nox.session(default=False)
def bench_pull_request(session: nox.Session) -> None:
    """Time the job that `init` writes for a pull request. It installs hwmatrix from the last commit."""
    session.install("-e", ".", "pip", "pipx")
    session.run("python", "benchmarks/pull_request.py")


@nox.session(default=False)
def parity(session: nox.Session) -> None:
    """Run the nightly matrix and 20 public packages under both masks, and list each difference."""
    session.install("-e", ".")
    session.run("python", "benchmarks/parity.py", *session.posargs)
