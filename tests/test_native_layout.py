"""The C keeps its shape: a header for each folder, calls that go one way, and no comma operators."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import ziglang
from elftools.elf.elffile import ELFFile
from fuzzing import SOURCES

FILES = sorted(str(path.relative_to(SOURCES)) for path in SOURCES.glob("*/*.c"))


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    """For each file that builds for the host, map each name that it uses to the file that has it."""
    output, homes, wanted = tmp_path_factory.mktemp("objects") / "it.o", {}, {}
    for file in (file for file in FILES if "aarch64" not in file):
        subprocess.run(["cc", "-c", "-o", output, file], cwd=SOURCES, check=True, timeout=600)
        with output.open("rb") as stream:
            symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
            shared = [symbol for symbol in symbols if symbol["st_info"]["bind"] == "STB_GLOBAL"]
        homes |= {symbol.name: file for symbol in shared if symbol["st_shndx"] != "SHN_UNDEF"}
        wanted[file] = [symbol.name for symbol in shared if symbol["st_shndx"] == "SHN_UNDEF"]
    return {file: {name: homes[name] for name in names if name in homes} for file, names in wanted.items()}


def test_each_folder_has_one_header():
    headers = {str(path.relative_to(SOURCES)) for path in SOURCES.rglob("*.h")}
    assert headers == {f"{part}/{part}.h" for part in ("supervisor", "native", "kernels", "probes", "guest")}
    assert not list(SOURCES.glob("*.c"))


def test_no_calls_go_in_a_circle(uses):
    order = list(TopologicalSorter({file: names.values() for file, names in uses.items()}).static_order())
    assert order.index("supervisor/tasks.c") < order.index("native/space.c") < order.index("native/native.c")


def test_the_supervisor_knows_only_the_hooks_of_the_native_mask(uses):
    known = [(file, name) for file in uses for name, home in uses[file].items() if home.startswith("native/")]
    outside = [(file, name) for file, name in known if file.startswith("supervisor/")]
    assert outside == [("supervisor/supervisor.c", "native_mask")]


def comma_operators(path):
    """Return the lines of clang's syntax tree that stand for one. Its warning about them lets some pass."""
    clang = [sys.executable, "-m", "ziglang", "clang", "-fsyntax-only", "-Xclang", "-ast-dump"]
    clang += ["-isystem", Path(ziglang.__file__).with_name("lib") / "include"]
    clang += ["-target", "aarch64-linux" if "aarch64" in path.name else "x86_64-linux-gnu"]
    tree = subprocess.check_output([*clang, path], text=True, timeout=600)
    return [line for line in tree.splitlines() if "BinaryOperator" in line and line.endswith("','")]


def test_there_is_no_comma_operator(tmp_path):
    (tmp_path / "control.c").write_text("void count(int i, int j) { for (; i; i--, j++); }")
    assert len(comma_operators(tmp_path / "control.c")) == 1
    files = [*FILES, *SOURCES.parents[1].glob("runtimes/c/*/*.c")]
    assert {file: found for file in files if (found := comma_operators(SOURCES / file))} == {}
