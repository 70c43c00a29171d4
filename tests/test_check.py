"""check and bisect, on packages that are made here."""

import json
import zipfile
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import compile_c, hwmatrix, make_wheel, python, write_project

from hwmatrix.commands.ad_hoc.packages import parse_package, recipe_for
from hwmatrix.commands.bisect.bisection import search
from hwmatrix.commands.bisect.values import between
from hwmatrix.commands.check.comparison import compare_releases
from hwmatrix.commands.check.findings import Row
from hwmatrix.errors import InputError
from hwmatrix.runtimes.python.import_names import import_names
from hwmatrix.runtimes.python.index import versions_in

LOADER = "import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/libcore.so')"


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("faiss-cpu", "faiss/__init__.py faiss/loader.py faiss_cpu.libs/libgomp.so", ["faiss"]),
        ("pyyaml", "yaml/__init__.py _yaml/__init__.py", ["yaml"]),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", ["google.protobuf"]),
        ("torch", "torch/__init__.py torchgen/__init__.py", ["torch"]),
        ("ujson", "ujson.cpython-311-x86_64-linux-gnu.so tests/__init__.py", ["ujson"]),
        ("nvidia-cudart", "nvidia/lib/libcudart.so nvidia_cudart-1.dist-info/RECORD", []),
    ],
)
def test_import_names(name, files, modules):
    assert import_names(map(PurePosixPath, files.split()), name) == modules


@pytest.mark.parametrize(
    ("package", "code", "complaint"),
    [
        ("numpy=2", None, "is not .* a .whl file, .*a requirement"),
        ("missing-1-py3-none-any.whl", None, "does not exist"),
        ("org.example:thing", None, "needs a version"),
        ("numpy", "import numpy as", "not Python code"),
        ("org.example:thing:1", "import numpy", "not the name of a class"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(package, code, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_package(package).support.require_runnable(code) if code else recipe_for(parse_package(package))


def test_the_gate_names_all_that_is_newly_needed():
    def needs(cpu, requires="", jdks="8 11", cuda=True):
        facts = {
            "oldest_cpu": cpu,
            "requires": requires.split(),
            "jdks": jdks.split(),
            "loads_without_cuda": cuda,
        }
        return Row(package="p", arch="x86_64", runtime="jdk", **facts)

    def regressions(new, old):
        return compare_releases([new], [old])

    old = needs("Nehalem", "sse4_2")
    assert regressions(old, old) == regressions(needs("qemu64", jdks="8 11 17"), old) == []
    assert regressions(needs("Nehalem", "sse4_2 popcnt"), old) == ["popcnt"]
    assert regressions(needs("Haswell", "avx2", "11", cuda=False), old) == [
        *("Haswell rather than Nehalem", "avx2", "a JDK other than 8", "CUDA")
    ]
    assert regressions(needs(None), old)
    assert regressions(needs(None), needs(None)) == regressions(old, needs(None)) == []


@given(st.integers(2, 60), st.data())
def test_the_search_brackets_the_first_bad_value_whatever_is_skipped(size, data):
    first_bad, broken = data.draw(st.integers(1, size - 1)), data.draw(st.sets(st.integers(1, size)))
    tried = []

    def judge(value):
        tried.append(value)
        return "skipped" if int(value) in broken else "bad" if int(value) >= first_bad else "good"

    found = search([str(number) for number in range(size)], judge)
    assert int(found.last_good) < first_bad <= int(found.first_bad)
    assert set(map(int, found.skipped)) <= broken
    assert len(tried) == len(set(tried)) <= (size - 2).bit_length() + len(broken)


def test_versions_are_read_from_either_kind_of_index_page():
    html = '<a href="../a/My_Pkg-1.0%2Bcpu-py3-none-any.whl#sha256=1" data-yanked="">x</a> my-pkg-0.9.tar.gz'
    page = json.dumps({"files": [{"filename": "my_pkg-1.1-cp311-abi3-linux_x86_64.whl", "yanked": True}]})
    assert versions_in(f"{html} {page} my_pkg_extra-2.0-py3-none-any.whl", "my-pkg") == {
        "0.9",
        "1.0+cpu",
        "1.1",
    }


def test_versions_are_ordered_from_good_to_bad():
    assert between(["1.10", "1.9", "1.9.1rc1", "2.0", "0.1"], "2.0", "1.2") == ["2.0", "1.10", "1.9", "1.2"]
    flavoured = ["31.0-jre", "31.0-android", "32.0-jre", "32.0-M1"]
    assert between(flavoured, "30.0-jre", "33.0-jre") == ["30.0-jre", "31.0-jre", "32.0-jre", "33.0-jre"]


def library(folder, *instructions):
    folder.mkdir(parents=True, exist_ok=True)
    source = f"""
        void warm_up(void) {{ __asm__ volatile("{"; ".join(instructions)}" ::: "rax"); }}
        __attribute__((constructor)) static void start(void) {{ warm_up(); }}
    """
    return compile_c(source, folder / "libcore.so", "-shared", "-fPIC", "-nostdlib", "-fno-inline")


def wheel(folder, version, *instructions, tag="py3-none-any"):
    files = {"speedy/__init__.py": LOADER, "speedy/libcore.so": library(folder / version, *instructions)}
    return make_wheel(folder, "quick_maths", files, version, tag)


def answer(folder, *arguments, code=0, env=None, engine="sandbox"):
    outcome = hwmatrix(*arguments, "--engine", engine, "--json", cwd=folder, env=env)
    assert outcome.code == code, outcome
    return json.loads(outcome.stdout)


@pytest.mark.engine
@pytest.mark.slow
def test_check_finds_more_than_the_first_fault(tmp_path):
    new = wheel(tmp_path, "2.0", "popcnt %%eax, %%eax", "pmulld %%xmm0, %%xmm0")
    found = answer(tmp_path, "check", new, "--against", wheel(tmp_path, "1.0", "nop"), code=1)
    assert (found["oldest_cpu"], found["requires"]) == ("Nehalem", ["sse4_1", "popcnt"])
    assert (found["evidence"], found["import_only"], found["loads_without_cuda"]) == (
        "import speedy",
        True,
        True,
    )
    assert found["needs_more"] == ["Nehalem rather than qemu64", "sse4_1 popcnt"]
    first = found["cells"][0]["diagnosis"]
    assert (first["instruction"], first["library"], first["package"]) == (
        "popcnt eax, eax",
        "libcore.so",
        "quick-maths",
    )
    assert first["symbol"].startswith("warm_up+")
    assert first["summary"].startswith(f"SIGILL at libcore.so+{first['offset']}")


@pytest.mark.engine
@pytest.mark.slow
def test_bisect_loads_the_library_of_a_jar_and_names_the_feature(tmp_path):
    with zipfile.ZipFile(tmp_path / "natives.jar", "w") as jar:
        jar.write(library(tmp_path, "popcnt %%eax, %%eax"), "linux-x86_64/libcore.so")
    found = answer(tmp_path, "bisect", "natives.jar", "--good", "Nehalem", "--bad", "core2duo", "--jdk", "8")
    assert (found["last_good"], found["first_bad"], found["feature"]) == ("Nehalem", "Penryn", "popcnt")
    assert found["diagnosis"]["package"] == "natives.jar"


@pytest.mark.engine
def test_bisect_tries_yanked_versions_and_steps_over_what_will_not_install(tmp_path):
    folder = tmp_path / "index" / "quick-maths"
    avx = "vpxor %%xmm0, %%xmm0, %%xmm0"
    wheels = [wheel(folder, "1.0", "nop"), wheel(folder, "1.1", "nop"), wheel(folder, "1.2", avx)]
    wheels += [
        wheel(folder, "1.3", avx, tag="py3-none-win_amd64"),
        wheel(folder, "1.10", avx),
        wheel(folder, "2.0", avx),
    ]
    links = (f'<a href="{w.name}"{" data-yanked" * ("1.2" in w.name)}>{w.name}</a>' for w in wheels)
    (folder / "index.html").write_text("\n".join(links))
    arguments = ("bisect", "quick-maths", "--good", "1.0", "--bad", "2.0", "--cpu", "Nehalem")
    found = answer(tmp_path, *arguments, env={"UV_DEFAULT_INDEX": folder.parent.as_uri()})
    assert (found["last_good"], found["first_bad"], found["skipped"]) == ("1.1", "1.2", [])
    assert [trial["value"] for trial in found["trials"] if trial["outcome"] == "skipped"] == ["1.3"]


@pytest.mark.engine
def test_bisect_does_not_blame_a_package_where_an_empty_program_fails(tmp_path):
    arguments = ("--good", "Haswell", "--bad", "Haswell,-bmi1", "--engine", "sandbox")
    outcome = hwmatrix("bisect", wheel(tmp_path, "1.0", "nop"), *arguments, cwd=tmp_path)
    assert (outcome.code, "an empty program does not run there" in outcome.stderr) == (3, True), outcome


@pytest.mark.engine
@pytest.mark.slow
def test_bisect_takes_a_scenario_and_sees_through_its_known_failure(tmp_path, engine):
    code = "assert 'aes' in open('/proc/cpuinfo').read().split()"
    write_project(tmp_path, {"needs-aes": python(code, known=[{"exit_code": 1}])})
    found = answer(tmp_path, "bisect", "needs-aes", "--good", "IvyBridge", "--bad", "Penryn", engine=engine)
    assert (found["last_good"], found["first_bad"], found["feature"]) == ("Westmere", "Nehalem", "aes")
    outcome = hwmatrix(
        "bisect", "needs-aes", "--good", "Penryn", "--bad", "Westmere", "--engine", "sandbox", cwd=tmp_path
    )
    assert (outcome.code, "--bad Westmere passes here" in outcome.stderr) == (2, True), outcome
