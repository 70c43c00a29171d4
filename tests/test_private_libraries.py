"""A runtime lends nothing to the packages under test, and hides none of theirs."""

import pytest
from support import compile_c, make_wheel, python, run, shell, write_project

pytestmark = pytest.mark.engine

STANDARD_MODULES = "import bz2, ctypes, curses, hashlib, lzma, pyexpat, readline, sqlite3, ssl, uuid, zlib"
DRAWS = """
    public class Repro {
        public static void main(String[] arguments) throws Exception {
            java.awt.image.BufferedImage image = new java.awt.image.BufferedImage(40, 20, 1);
            image.createGraphics().drawString("text", 2, 12);
            javax.imageio.ImageIO.write(image, "jpg", new java.io.ByteArrayOutputStream());
            new java.util.zip.Deflater().end();
        }
    }
"""
LOADS = """
    public class Repro {
        public static void main(String[] arguments) { System.loadLibrary("user"); }
    }
"""


def library(folder, name, source, *flags):
    folder.mkdir(exist_ok=True)
    return compile_c(source, folder / name, "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags)


def user_of(folder, name, function):
    """A library that links to another, which is not shipped with it."""
    stub = library(folder / "stubs", name, f"int {function}(void) {{ return 0; }}")
    return library(
        folder / function, "libuser.so", f"int {function}(void); int f(void) {{ return {function}(); }}", stub
    )


def java(source, framework):
    return {"frameworks": [framework], "run": "Repro.java", "files": {"Repro.java": source}}


def test_a_package_finds_no_library_or_program_that_only_the_runtime_has(tmp_path):
    files = {
        "toy/gomp.so": user_of(tmp_path, "libgomp.so.1", "omp_get_max_threads"),
        "toy/ffi.so": user_of(tmp_path, "libffi.so.8", "ffi_call"),
    }
    make_wheel(tmp_path / "dist", "toy", files)
    load = f"{STANDARD_MODULES}, toy\nctypes.CDLL(toy.__path__[0] + '/{{}}.so')"
    both = {"frameworks": ["py", "with-apt"]}
    scenarios = {
        "gomp": python(load.format("gomp"), **both),
        "loaded-already": python(load.format("ffi")),
        "program": shell("command -v openssl || command -v tclsh"),
        "standard": python(f"{STANDARD_MODULES}\nsqlite3.connect(':memory:'); ssl.create_default_context()"),
        "jni": java(LOADS, "jvm"),
        "draws": java(DRAWS, "jvm"),
    }
    frameworks = {
        "py": {"pip": "dist/*.whl"},
        "with-apt": {"pip": "dist/*.whl", "apt": ["libgomp1"]},
        "jvm": {"maven": [], "files": "omp_get_max_threads/libuser.so"},
    }
    outcome = run(write_project(tmp_path, scenarios, frameworks, framework=list(frameworks)), "sandbox")

    def seen(cell):
        return cell["verdict"], cell["diagnosis"]["library"]

    assert {(cell["scenario"], cell["axes"]["framework"]): seen(cell) for cell in outcome.cells} == {
        ("gomp", "py"): ("fail", "libgomp.so.1"),
        ("gomp", "with-apt"): ("pass", None),
        ("loaded-already", "py"): ("fail", "libffi.so.8"),
        ("program", "py"): ("fail", None),
        ("standard", "py"): ("pass", None),
        ("jni", "jvm"): ("fail", "libgomp.so.1"),
        ("draws", "jvm"): ("pass", None),
    }, outcome


def test_the_users_library_is_the_one_that_runs_even_for_the_runtimes_own_module(tmp_path):
    source = (
        '__attribute__((constructor)) void start(void) { __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0"); }'
    )
    library(tmp_path / "lib", "libsqlite3.so.0", source)
    scenarios = {
        "by-name": python("import ctypes; ctypes.CDLL('libsqlite3.so.0')"),
        "by-module": python("import sqlite3"),
    }
    frameworks = {"py": {"pip": [], "files": "lib/libsqlite3.so.0"}}
    outcome = run(write_project(tmp_path, scenarios, frameworks, cpu=["Nehalem", "host"]), "sandbox")

    old, new = outcome.cell("by-name", cpu="Nehalem"), outcome.cell("by-name", cpu="host")
    assert (old["signal"], old["diagnosis"]["library"], new["verdict"]) == (
        "SIGILL",
        "libsqlite3.so.0",
        "pass",
    )
    assert "undefined symbol: sqlite3_" in outcome.cell("by-module", cpu="host")["output"]
