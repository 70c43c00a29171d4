"""`scan --against` and `check --against` both fail on whatever a new build newly asks of a machine."""

import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import compile_c, hwmatrix, make_wheel

PLAIN = "int value(void) { return 1; }"
AVX2_AT_LOAD = '__attribute__((constructor)) void f(void) { __asm__ volatile("vpbroadcastq %xmm0, %ymm0"); }'
NEWER_GLIBC = "unsigned arc4random(void); int value(void) { return arc4random(); }"
MARKED_V3 = (
    '__asm__(".section .note.gnu.property, \\"a\\", @note; .p2align 3; .long 4, 16, 5; .asciz \\"GNU\\";'
    ' .long 0xc0008002, 4, 4, 0; .text");'
)


def library(folder, name, source, *flags, glibc="2.17"):
    folder.mkdir(exist_ok=True)
    return compile_c(source, folder / name, "-shared", *flags, target=f"x86_64-linux-gnu.{glibc}")


def linked_to(folder, soname, version):
    """Build a library that needs this version of another, and return both."""
    folder.mkdir(exist_ok=True)
    (folder / "map").write_text(f"{version} {{ global: other; }};")
    flags = (f"-Wl,-soname,{soname}", f"-Wl,--version-script={folder / 'map'}")
    other = library(folder, "other.so", "int other(void) { return 1; }", *flags)
    return library(folder, "user.so", "int other(void); int value(void) { return other(); }", other), other


def wheel(folder, version, files):
    members = {f"toy/{name}": path for name, path in files.items()} | {"toy/__init__.py": ""}
    return make_wheel(folder, "toy", members, version, "py3-none-linux_x86_64")


def needs_more(command, folder, new, old, *flags):
    wheels = wheel(folder, "2.0", new), "--against", wheel(folder, "1.0", old)
    outcome = hwmatrix(command, *wheels, "--json", *flags, cwd=folder)
    found = json.loads(outcome.stdout)["needs_more"]
    assert outcome.code == bool(found), outcome
    return found


@pytest.mark.parametrize(
    ("soname", "old", "new", "expected"),
    [
        ("libgomp.so.1", "GOMP_4.0", "GOMP_4.5", "GOMP_4.5 rather than 4.0"),
        ("libstdc++.so.6", "CXXABI_1.3.9", "CXXABI_1.3.13", "CXXABI_1.3.13 rather than 1.3.9"),
        ("libm.so.6", "GLIBC_2.17", "GLIBC_ABI_DT_RELR", "GLIBC_ABI_DT_RELR"),
    ],
)
def test_scan_finds_a_newly_needed_version_unless_it_is_bundled(tmp_path, soname, old, new, expected):
    before, _ = linked_to(tmp_path / "old", soname, old)
    after, provider = linked_to(tmp_path / "new", soname, new)
    assert needs_more("scan", tmp_path, {"a.so": after}, {"a.so": before}) == [expected]
    assert needs_more("scan", tmp_path, {"a.so": after, soname: provider}, {"a.so": before}) == []


@pytest.mark.parametrize("command", ["scan", pytest.param("check", marks=pytest.mark.engine)])
def test_both_commands_find_the_same(tmp_path, command):
    plain, avx2 = library(tmp_path, "plain.so", PLAIN), library(tmp_path, "avx2.so", AVX2_AT_LOAD)
    old = {"libmain-1.0.so": plain, "optional.so": avx2, "b.so": plain}
    new = {
        "libmain-2.0.so": avx2,
        "optional.so": avx2,
        "b.so": library(tmp_path, "newer.so", NEWER_GLIBC, glibc="2.36"),
        "c.so": linked_to(tmp_path / "gomp", "libgomp.so.1", "GOMP_4.5")[0],
    }
    flags = ["--engine", "sandbox"] if command == "check" else []
    assert needs_more(command, tmp_path, new, old, *flags) == [
        "load-time code always uses avx2, in toy/libmain-2.0.so",
        "glibc 2.36 rather than any",
        "GOMP_4.5 rather than any",
        "the system must provide libgomp.so.1",
    ]
    assert needs_more(command, tmp_path, old, new, *flags) == []


@pytest.mark.engine
def test_a_comparison_of_imports_says_that_it_is_no_more(tmp_path):
    made = [make_wheel(tmp_path / side, "toy", {"toy/__init__.py": ""}) for side in ("new", "old")]
    wheels = [wheel.relative_to(tmp_path) for wheel in made]
    outcome = hwmatrix("check", wheels[0], "--against", wheels[1], "--engine", "sandbox", cwd=tmp_path)
    assert f"{wheels[0]} needs no more than {wheels[1]} to load. Its calls may" in outcome.stdout, outcome
    refused = hwmatrix("check", wheels[0], "--against", "./old", cwd=tmp_path)
    assert (refused.code, "takes no folder" in refused.stderr) == (2, True)


def test_a_file_that_is_newly_marked_for_a_level_needs_more(tmp_path):
    """zig's linker drops the GNU property that `-z x86-64-v3` writes, so the note is renamed afterwards."""
    marked = library(tmp_path, "marked.so", PLAIN + MARKED_V3.replace("gnu.property", "gnu.propertx"))
    marked.write_bytes(marked.read_bytes().replace(b"propertx", b"property"))
    assert struct.pack("<I", 0xC0008002) in marked.read_bytes()
    found = needs_more("scan", tmp_path, {"a.so": marked}, {"a.so": library(tmp_path, "plain.so", PLAIN)})
    assert found == ["x86-64-v3, which toy/a.so is marked as needing"]
    assert needs_more("scan", tmp_path, {"a.so": marked}, {"a.so": marked}) == []


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=3), min_size=1), st.sampled_from("._"))
def test_versions_are_ordered_by_their_numbers(versions, dot):
    from hwmatrix.binaries.versions import newest_of_each_family

    def name(numbers):
        return f"CXXABI_{dot.join(map(str, numbers))}"

    assert newest_of_each_family(["CXXABI_TM_1", *map(name, versions)]) == [
        name(max(versions)),
        "CXXABI_TM_1",
    ]
