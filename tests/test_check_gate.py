"""check as a gate: folders of wheels, every wheel of a release, and several machines."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import compile_c, hwmatrix, make_wheel, write_files
from test_check import answer, wheel

from hwmatrix.commands.ad_hoc.packages import parse_package
from hwmatrix.commands.check.comparison import compare_releases
from hwmatrix.commands.check.findings import Row, summed_up
from hwmatrix.errors import InputError
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM, SYSTEMS
from hwmatrix.runtimes.package import Platform
from hwmatrix.runtimes.python import wheel_tags

AVX = "vpxor %%xmm0, %%xmm0, %%xmm0"
WANTED = Platform(HOST_ARCH, DEFAULT_SYSTEM)
ALL_SYSTEMS = [DEFAULT_SYSTEM, *(each for each in SYSTEMS.values() if each.libc and each != DEFAULT_SYSTEM)]
OLD_LAPTOP = Path(__file__).parent / "machines" / "core-i5-560m.lscpu.txt"
FLAGS = "fpu sse sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt aes pclmulqdq xsave avx"


def pure_wheel(folder, name, code="", metadata="", version="1.0", tag="py3-none-any"):
    """Make a wheel with one module, and with further lines in its metadata."""
    path = make_wheel(folder, name, {f"{name}.py": code}, version, tag)
    with zipfile.ZipFile(path) as archive:
        files = {member: archive.read(member).decode() for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text + metadata * member.endswith("METADATA"))
    return path


def outcomes(found):
    return {Path(row["package"]).name: row["outcome"] for row in found["rows"]}


def first_platform(path, wanted=WANTED):
    package = parse_package(str(path))
    first = package.support.platforms_for(package, wanted, ALL_SYSTEMS)[0]
    return first.runtime_version, first.system.name


@pytest.mark.parametrize(
    ("tag", "metadata", "python", "system"),
    [
        ("cp312-cp312-manylinux2014_x86_64.manylinux_2_17_x86_64", "", "3.12", "glibc-2.17"),
        ("cp39-abi3-manylinux_2_24_x86_64", "", "3.9", "glibc-2.28"),
        ("cp36-abi3-manylinux1_x86_64", "", "3.8", "glibc-2.17"),
        ("cp38-abi3-manylinux_2_34_x86_64", "Requires-Python: >=3.9\n", "3.11", "debian-12"),
        ("cp312-cp312-musllinux_1_2_x86_64", "", "3.12", "musl-1.2"),
        ("cp310-cp310-linux_x86_64", "Requires-Python: >=3.10.2\n", "3.10", "debian-13"),
        ("py3-none-any", "Requires-Python: >=3.13\n", "3.13", "debian-13"),
    ],
)
def test_a_wheel_is_tried_on_the_oldest_platform_that_it_names(tmp_path, tag, metadata, python, system):
    assert first_platform(pure_wheel(tmp_path, "a", metadata=metadata, tag=tag)) == (python, system)


@pytest.mark.parametrize(
    ("tag", "python", "reason"),
    [
        ("cp311-cp311-win_amd64", None, "only Linux"),
        ("cp311-cp311-macosx_11_0_x86_64", None, "only Linux"),
        ("cp311-cp311-manylinux_2_17_s390x", None, "only x86_64 and aarch64"),
        ("cp311-cp311-manylinux_2_17_aarch64", None, "for aarch64, not for x86_64"),
        ("cp311-cp311-manylinux_2_99_x86_64", None, "does not fit the C library"),
        ("pp310-pypy310_pp73-manylinux_2_17_x86_64", None, "only CPython"),
        ("cp37-cp37m-manylinux_2_17_x86_64", None, "only CPython 3.8 or later"),
        ("cp311-cp311-manylinux_2_17_x86_64", "3.12", "not for Python 3.12"),
    ],
)
def test_a_wheel_that_cannot_be_tried_says_which_tag_is_why(tmp_path, tag, python, reason):
    with pytest.raises(InputError, match=reason):
        first_platform(pure_wheel(tmp_path, "a", tag=tag), WANTED._replace(runtime_version=python))


PYTHON_TAGS = ["cp37-cp37m", "cp38-abi3", "cp311-cp311", "cp313-cp313t", "pp310-pypy310_pp73", "py3-none"]
LIBC_TAGS = ["linux", "manylinux1", "manylinux2014", "manylinux_2_28", "manylinux_2_99", "musllinux_1_2"]


@given(st.sets(st.tuples(*map(st.sampled_from, (PYTHON_TAGS, LIBC_TAGS, [*ARCHES, "i686"]))), max_size=8))
def test_every_wheel_of_a_release_gets_a_platform_that_takes_it_or_a_reason(tags):
    wheels = sorted("a-1-{}-{}_{}.whl".format(*tag) for tag in tags)
    found = wheel_tags.platform_of_each(wheels, WANTED, ALL_SYSTEMS)
    assert list(found) == [name for name in wheels if name.endswith("_x86_64.whl")]
    for name, place in found.items():
        assert place if isinstance(place, str) else wheel_tags.wheel_platform(place).best(wheels) == name


def test_dependencies_are_taken_from_the_folder(tmp_path):
    needs = ["b[fast]<2", "c; platform_machine == 'aarch64'", "d; extra == 'test'", "elsewhere"]
    paths = [
        pure_wheel(tmp_path, "a", metadata="".join(f"Requires-Dist: {each}\n" for each in needs)),
        pure_wheel(tmp_path, "b", metadata="Requires-Dist: e; extra == 'fast'\nRequires-Dist: a\n"),
        pure_wheel(tmp_path, "e", tag="cp311-cp311-linux_x86_64"),
        pure_wheel(tmp_path, "e", tag="cp312-cp312-linux_x86_64"),
        *(pure_wheel(tmp_path, name, version="2.0") for name in "bcd"),
    ]
    packages = [parse_package(str(path)) for path in paths]
    found = packages[0].support.dependencies_among(
        packages[0], packages, WANTED._replace(runtime_version="3.11")
    )
    assert [each.file for each in found.local] == paths[1:3]


def test_one_broken_old_wheel_excuses_no_other_new_one():
    def release(*cpus):
        facts = {"package": "p", "arch": "x86_64"}
        return [Row(oldest_cpu=cpu, place=f"Python 3.1{number}", **facts) for number, cpu in enumerate(cpus)]

    more = compare_releases
    old = release("qemu64", None, "Haswell")
    assert summed_up(old).oldest_cpu is None
    assert more(old, old) == more(release("qemu64", "Haswell", "Nehalem"), old) == []
    assert more(release("Nehalem", None, "Haswell"), old) == ["Nehalem rather than qemu64 (on Python 3.10)"]
    assert "(on Python 3.13)" in more(release("qemu64", None, "Haswell", None), old)[0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("empty", "holds no .jar or .whl or .tgz file"),
        ("--cpu Nehalem", "Name a PACKAGE"),
        ("dist --cpu Nehalen", "did you mean 'Nehalem'"),
        ("dist --cpu Nehalem notes.txt", "cannot use 'notes.txt' as a CPU"),
        ("dist --cpu machines/*", "cannot use 'machines/*' as a CPU"),
        ("dist --cpu Nehalem Haswell", "write --cpu Haswell"),
        ("dist --cpu Nehalem --arch arm64", "drop --arch"),
        ("dist --python 3.11 --python 3.12", "takes one value"),
        ("dist --os debian", "unknown system"),
        ("dist --against numpy", "compares one package with another"),
        ("a:b:1 --python 3.11", "--python does not apply"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(tmp_path, arguments, complaint):
    pure_wheel(tmp_path / "dist", "a")
    write_files(tmp_path, {"notes.txt": "These are our machines.", "empty/a-1.0.tar.gz": ""})
    outcome = hwmatrix("check", *arguments.split(), cwd=tmp_path)
    assert (outcome.code, complaint in outcome.stderr) == (2, True), outcome


@pytest.mark.engine
def test_a_folder_is_accounted_for_wheel_by_wheel(tmp_path):
    folder = tmp_path / "wheelhouse"
    pure_wheel(folder, "app", "import private_part", "Requires-Dist: private-part\n")
    pure_wheel(folder / "more", "private_part")
    write_files(folder, {"app-1.0.tar.gz": ""})
    assert answer(tmp_path, "check", "wheelhouse", "--cpu", "host")["outcome"] == "pass"

    pure_wheel(folder, "app", tag="cp311-cp311-win_amd64")
    pure_wheel(folder, "app", tag="cp311-cp311-manylinux_2_17_aarch64")
    make_wheel(folder, "data", {"data/words.txt": ""})
    write_files(folder, {"cut-1.0-py3-none-any.whl": "PK"})
    found = answer(tmp_path, "check", "wheelhouse", "--cpu", "host", code=3)
    assert outcomes(found).keys() == {path.name for path in folder.rglob("*.whl")}
    assert list(outcomes(found).values()).count("pass") == 2
    assert all(row["reason"] for row in found["rows"] if row["outcome"] != "pass")
    assert list(found["left_out"]) == ["wheelhouse/app-1.0.tar.gz"]

    pure_wheel(folder, "broken", "raise SystemError('\\x1b[2Jno')")
    outcome = hwmatrix("check", "wheelhouse", "--cpu", "host", "--engine", "sandbox", cwd=tmp_path)
    assert (outcome.code, "2 passed, 1 failed, 4 not tried." in outcome.stdout) == (1, True), outcome
    assert "\x1b" not in outcome.stdout
    assert "cut-1.0-py3-none-any.whl was not tried:\n  is cut off" in outcome.stdout


@pytest.mark.engine
def test_equal_machines_are_run_once_and_none_is_passed_untried(tmp_path):
    machines = {"m/a": OLD_LAPTOP, "m/b": OLD_LAPTOP, "m/c": f"Flags: {FLAGS}\n"}
    write_files(tmp_path, machines)
    path = wheel(tmp_path, "1.0", AVX, tag="py3-none-linux_x86_64")
    outcome = hwmatrix("check", "--cpu", *machines, path.name, "--engine", "sandbox", "-j1", cwd=tmp_path)
    heading, line = (text.split() for text in outcome.stdout.splitlines()[:2])
    assert (outcome.code, heading[3:6], line[3:5]) == (1, ["a", "+1", "c"], ["FAIL", "pass"]), outcome
    assert outcome.stderr.count("quick-maths@1.0__") == 2
    assert "a +1: m/a, m/b, run as " in outcome.stdout

    found = answer(tmp_path, "check", path, "--cpu", "host", "--cpu", "cortex-a53", code=3)
    assert [row["reason"] for row in found["rows"]] == ["", "none of its files is for aarch64"]


@pytest.mark.engine
@pytest.mark.slow
def test_a_pass_on_a_richer_cpu_is_no_pass(tmp_path):
    write_files(tmp_path, {"pi.txt": "Features : fp asimd evtstrm crc32 cpuid\n"})
    found = answer(tmp_path, "check", pure_wheel(tmp_path, "a"), "--cpu", "pi.txt", code=3)
    assert "aes" in found["rows"][0]["reason"]
    assert [cell["verdict"] for cell in found["rows"][0]["cells"]] == ["pass"]


@pytest.mark.engine
def test_a_package_gets_the_same_answer_alone_and_in_a_folder(tmp_path):
    path = pure_wheel(tmp_path / "dist", "broken", "import no_such_module").relative_to(tmp_path)
    alone, in_folder, on_a_cpu = (
        answer(tmp_path, "check", *words, code=1) for words in ([path], ["dist"], [path, "--cpu", "host"])
    )
    assert alone.keys() == on_a_cpu.keys()
    assert alone["rows"][0].keys() == on_a_cpu["rows"][0].keys()
    assert (alone["outcome"], alone["headline"].split(":")[0]) == ("fail", "Does not work")
    assert [(file["file"], file["tried"]) for file in alone["files"]] == [(path.name, True)]
    for found in (alone, in_folder):
        for part in (found, *found["rows"]):
            part["cells"] = [(cell["id"], cell["verdict"]) for cell in part["cells"]]
    assert alone == in_folder


@pytest.mark.engine
def test_a_package_that_cannot_be_tried_has_a_row_and_no_oldest_cpu(tmp_path):
    found = answer(tmp_path, "check", pure_wheel(tmp_path, "a", tag="cp311-cp311-win_amd64"), code=3)
    assert (found["oldest_cpu"], found["headline"]) == (None, "Result: 0 passed, 0 failed, 1 not tried")
    assert "only Linux" in found["rows"][0]["reason"]


@pytest.mark.engine
def test_against_is_no_pass_if_the_old_package_could_not_be_tried(tmp_path):
    tool = compile_c("int main(void) { return 0; }", tmp_path / "tool")
    old = compile_c("int f(void) { return 0; }", tmp_path / "libf.so", "-shared", "-fPIC")
    outcome = hwmatrix("check", tool, "--against", old, "--engine", "sandbox", cwd=tmp_path)
    assert (outcome.code, "1 passed" in outcome.stdout) == (3, True), outcome
    assert "was not compared with" in outcome.stdout.splitlines()[-1]


@pytest.mark.engine
@pytest.mark.slow
def test_against_tries_both_on_the_same_platform_whatever_their_tags_promise(tmp_path):
    new = pure_wheel(tmp_path, "a", version="2.0", tag="cp39-abi3-manylinux_2_17_x86_64")
    found = answer(tmp_path, "check", new, "--against", pure_wheel(tmp_path, "a"))
    assert found["rows"][0]["axes"] == found["against"]["rows"][0]["axes"]


@pytest.fixture
def uneven_release(tmp_path):
    """Publish a release in which one wheel needs AVX, and return the environment that finds it."""
    folder = tmp_path / "index" / "quick-maths"
    code = {"cp311-cp311-linux": "nop", "cp312-cp312-linux": AVX, "cp313-cp313-musllinux_1_1": "nop"}
    code["cp311-cp311-musllinux_1_9"] = "nop"
    wheels = [wheel(folder, "7.0", each, tag=f"{tag}_x86_64") for tag, each in code.items()]
    (folder / "index.html").write_text("\n".join(f'<a href="{w.name}">{w.name}</a>' for w in wheels))
    return {"UV_DEFAULT_INDEX": folder.parent.as_uri()}


@pytest.mark.engine
@pytest.mark.slow
def test_a_gate_tries_each_wheel_of_a_release(tmp_path, uneven_release):
    arguments = ("check", "quick-maths==7.0", "--cpu", "Nehalem")
    found = answer(tmp_path, *arguments, code=1, env=uneven_release)
    by_python = {row["axes"]["python"]: row["outcome"] for row in found["rows"]}
    assert by_python == {"3.11": "pass", "3.12": "fail", "3.13": "pass"}
    assert ["musllinux_1_9" in name for name in found["left_out"]] == [True]
    assert len(answer(tmp_path, *arguments, "--python", "3.11", env=uneven_release)["rows"]) == 1


@pytest.mark.engine
@pytest.mark.slow
def test_the_floor_of_a_release_is_that_of_its_worst_wheel(tmp_path, uneven_release):
    found = answer(tmp_path, "check", "quick-maths", env=uneven_release)
    assert (found["oldest_cpu"], found["requires"]) == ("SandyBridge", ["avx"])
    files = [(file["tried"], file["oldest_cpu"]) for file in found["files"]]
    assert sorted(files, key=str) == [(False, None), (True, "SandyBridge"), *[(True, "qemu64")] * 2]


@pytest.mark.engine
@pytest.mark.slow
def test_without_a_cpu_a_folder_gets_each_wheels_floor(tmp_path):
    wheel(tmp_path / "dist", "1.0", AVX, tag="cp311-cp311-manylinux_2_17_x86_64")
    (row,) = answer(tmp_path, "check", "dist")["rows"]
    assert (row["oldest_cpu"], row["axes"]) == ("SandyBridge", {"python": "3.11", "os": "glibc-2.17"})
    pure_wheel(tmp_path / "dist", "broken", "import no_such_module")
    assert outcomes(answer(tmp_path, "check", "dist", code=1))["broken-1.0-py3-none-any.whl"] == "fail"


@pytest.mark.engine
def test_a_runtime_from_outside_needs_no_edit_in_the_commands(tmp_path):
    write_files(tmp_path, {"lib/good.awk": "function f() { return 1 }\n", "lib/bad.awk": "function f( {\n"})
    command = [sys.executable, Path(__file__).with_name("toy_packages.py"), "check", "lib", "--cpu", "host"]
    done = subprocess.run(
        [*command, "--engine", "sandbox", "--json"],
        cwd=tmp_path,
        capture_output=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 1, done
    assert outcomes(json.loads(done.stdout)) == {"bad.awk": "fail", "good.awk": "pass"}


@pytest.mark.engine
def test_a_wheel_that_fits_no_machine_is_counted_once(tmp_path):
    pure_wheel(tmp_path / "dist", "a", tag="cp311-cp311-linux_i686")
    (row,) = answer(tmp_path, "check", "dist", "--cpu", "Nehalem", "--cpu", "cortex-a53", code=3)["rows"]
    assert list(row["machines"]) == ["Nehalem", "cortex-a53"]
