"""`cpus --for` chooses CPUs from a file's code, and `init` starts a matrix with them."""

import json
import subprocess
import sys
import zipfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kernel_programs import ARM, X86, build
from reporting import call
from support import CHECKOUT, make_wheel, python, run, shell, write_files, write_project

from hwmatrix.commands.cpus.choosing import choose_cpus
from hwmatrix.commands.cpus.reading import Code
from hwmatrix.isa.catalogue import catalogue, pitfalls
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.registry import ARCHES
from hwmatrix.kernels.reading import FileOfKernels, Kernel
from hwmatrix.masks.registry import NATIVE

TAG = f"cp3{sys.version_info.minor}-abi3-manylinux_2_17_x86_64"


def chosen(path):
    outcome = call(path.parent, "cpus", "--for", path, "--json")
    assert outcome.code == 0, outcome
    return {each["cpu"]: each["why"] for each in json.loads(outcome.stdout)}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    build(X86, folder / "x86")
    build(ARM, folder / "arm", target="aarch64-linux-gnu.2.17")
    return folder


def test_a_program_gets_the_baseline_a_cpu_for_each_kernel_the_pitfalls_and_the_host(programs):
    found = chosen(programs / "x86")
    assert list(found) == [
        *("x86-64-v1", "core2duo", "Nehalem", "SandyBridge"),
        *("Haswell,-xsave", "Haswell,-avx", "Haswell", "host"),
    ]
    assert "1 function with avx2" in found["Haswell"]
    assert "hypervisor" in found["Haswell,-avx"]


def test_arm_code_gets_arm_cpus_and_a_jar_with_both_gets_both(programs, tmp_path):
    assert list(chosen(programs / "arm")) == ["cortex-a53", "a64fx", "neoverse-n1", "neoverse-v1"]
    assert "Even cortex-a53 has aes and crc32" in call(programs, "cpus", "--for", "arm").stdout
    with zipfile.ZipFile(tmp_path / "both.jar", "w") as jar:
        for name in ("x86", "arm"):
            jar.write(programs / name, f"{name}/libown.so")
        jar.writestr("windows/own.dll", b"MZ" + bytes(100))
    assert {"qemu64", "Haswell", "host", "cortex-a53", "neoverse-v1"} <= chosen(tmp_path / "both.jar").keys()


def test_a_cpu_on_which_the_jdk_does_not_start_is_not_listed_for_a_jar(tmp_path):
    build(X86.replace("pabsb %xmm0, %xmm0", "shlx %eax, %eax, %eax"), tmp_path / "own.so")
    wheel = make_wheel(tmp_path, "own", {"own.so": tmp_path / "own.so"})
    assert "os: debian-12" in chosen(wheel)["Haswell,-bmi2"]
    assert "Haswell,-bmi2" not in chosen(wheel.rename(tmp_path / "own.jar"))


def test_it_says_what_this_host_cannot_run(tmp_path):
    build(X86.replace("pabsb %xmm0,", "vfmaddps %xmm0, %xmm0, %xmm0,"), tmp_path / "program")
    refused = [cpu for cpu, why in chosen(tmp_path / "program").items() if "This host cannot run it" in why]
    assert refused == ["Opteron_G4"] * ("xop" not in parse_cpu("host").features)


def test_a_file_with_no_native_code_gets_the_baseline_and_the_host(tmp_path):
    found = chosen(make_wheel(tmp_path, "pure", {"pure.py": ""}))
    assert list(found) == ["qemu64", "host"]
    assert "no native code" in found["qemu64"]


def test_a_damaged_or_foreign_file_gets_a_clear_error(programs, tmp_path):
    program = (programs / "x86").read_bytes()
    wheel = make_wheel(tmp_path, "whole", {"own.so": program}).read_bytes()
    files = {
        "notes.txt": (b"text", "is not a wheel, a jar, or an ELF program"),
        "empty": (b"", "is not a wheel, a jar, or an ELF program"),
        "own.exe": (b"MZ" + bytes(200), "is not a wheel, a jar, or an ELF program"),
        "cut.whl": (wheel[:500], "is cut off or damaged"),
        "cut.so": (program[:900], "is not a whole ELF file"),
        "riscv": (program[:18] + b"\xf3\0" + program[20:], "has no program or library for Linux on x86_64"),
    }
    write_files(tmp_path, {name: content for name, (content, _) in files.items()})
    messages = {name: message for name, (_, message) in files.items()}
    messages[make_wheel(tmp_path, "inner", {"own.so": program[:900]})] = "own.so: it is not a whole ELF file"
    messages[make_wheel(tmp_path, "windows", {"own.pyd": b"MZ" + bytes(99)})] = "has no program or library"
    for name, message in (messages | {"absent": "does not exist", ".": "is a folder"}).items():
        outcome = call(tmp_path, "cpus", "--for", name)
        assert (outcome.code, message in outcome.stderr) == (2, True), outcome


def test_each_pitfall_has_what_it_is_listed_for():
    for pitfall in (each for arch in ARCHES.values() for each in pitfalls(arch)):
        features = parse_cpu(pitfall.cpu).features
        assert pitfall.has & features, pitfall
        assert (pitfall.lacks | ({"xsave"} if "xsave" in pitfall.cpu else set())) - features, pitfall


@given(st.data())
def test_any_code_gets_at_most_16_distinct_cpus_with_each_baseline(data):
    libraries = []
    for arch in data.draw(st.lists(st.sampled_from(["x86_64", "aarch64"]), min_size=1, max_size=3)):
        features = st.lists(st.sampled_from(ARCHES[arch].instruction_features()), min_size=1, max_size=4)
        kernels = [Kernel(0, None, tuple(each)) for each in data.draw(st.lists(features, max_size=40))]
        used = frozenset(feature for kernel in kernels for feature in kernel.features)
        libraries.append(FileOfKernels(arch, kernels, [], False, False, used))
    names = [each.cpu.name for each in choose_cpus(Code(libraries, "jar")).suggestions]
    assert len(names) == len(set(names)) <= 16
    assert {ARCHES[each.arch].runtime_baseline for each in libraries} <= set(names)
    assert ("host" in names) == any(each.arch == "x86_64" for each in libraries)


@pytest.mark.engine
@pytest.mark.slow
def test_the_system_and_both_runtimes_start_on_every_cpu_that_can_be_listed(tmp_path):
    arch = ARCHES["x86_64"]
    cpus = {each.cpu for each in catalogue(arch) if each.cpu.name not in arch.last_resorts}
    cpus |= {parse_cpu(each.cpu) for each in pitfalls(arch)}
    names = sorted(cpu.name for cpu in cpus if not cpu.missing or not NATIVE.refusal(cpu))
    not_for_jars = [{"cpu": each.cpu} for each in pitfalls(arch) if each.breaks_the_jdk]
    java = shell("java -version", frameworks=["jvm"], exclude=not_for_jars)
    scenarios = {"python": python("import json, ssl"), "java": java}
    outcome = run(write_project(tmp_path, scenarios, framework=["py", "jvm"], cpu=names), "sandbox")
    assert outcome.code == 0, outcome


@pytest.mark.engine
def test_the_list_for_stringzilla_finds_its_crash(tmp_path):
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
    subprocess.run(
        [sys.executable, "-m", "pip", *download, "stringzilla==3.12.6"], cwd=tmp_path, check=True, timeout=300
    )
    (wheel,) = tmp_path.glob("*.whl")
    cpus = [cpu for cpu, why in chosen(wheel).items() if "This host cannot" not in why]
    scenario = python(CHECKOUT / "scenarios" / "stringzilla-hidden-avx" / "repro.py")
    write_project(tmp_path, {"search": scenario}, {"py": {"pip": [wheel.name]}}, cpu=cpus)
    outcome = run(tmp_path, "sandbox")
    assert outcome.cell("search", cpu="Haswell,-avx")["signal"] == "SIGILL"
    assert outcome.cell("search", cpu="Haswell")["verdict"] == "pass"


def initialised(folder, dependencies=()):
    """Return the CPUs that init lists, and the lines that it comments out."""
    project = f'[project]\nname = "own"\nversion = "1.0"\ndependencies = {json.dumps(dependencies)}\n'
    write_files(folder, {"pyproject.toml": project, "own.py": ""})
    assert call(folder, "init", "--source", CHECKOUT).code == 0
    text = (folder / "matrix.yaml").read_text()
    assert call(folder, "plan").code == 0
    commented = (line.strip().removeprefix("# - ") for line in text.splitlines() if "  # - " in line)
    return yaml.safe_load(text)["matrix"]["cpu"], dict(line.split(" # ") for line in commented)


def test_init_chooses_from_a_built_wheel(tmp_path):
    build(X86.replace("pabsb %xmm0,", "vfmaddps %xmm0, %xmm0, %xmm0,"), tmp_path / "own.so")
    wheel = make_wheel(tmp_path / "dist", "own", {"own.so": tmp_path / "own.so"}, tag=TAG)
    cpus, commented = initialised(tmp_path)
    assert "Haswell,-avx" in cpus
    assert {*cpus, *commented} == chosen(wheel).keys()
    assert all("This host cannot run it" in why for why in commented.values())


@pytest.mark.parametrize("content", [None, b"not a wheel"])
def test_init_without_a_usable_wheel_has_the_baseline_and_the_host(tmp_path, content):
    write_files(tmp_path, {f"dist/own-1.0-{TAG}.whl": content} if content else {})
    assert initialised(tmp_path) == (["qemu64", "Nehalem", "SandyBridge", "Haswell", "host"], {})


@pytest.mark.engine
@pytest.mark.parametrize(
    ("dependencies", "below"),
    [
        (["numpy"], ["qemu64"]),
        (["numpy<2.4"], []),
        (["scipy"], ["qemu64"]),
        (["numpy; python_version < '3.8'"], []),
        (["polars==1.0.0"], ["qemu64", "Nehalem", "SandyBridge"]),
        (["numpy>=2", "no-such-package-hwmatrix-knows"], ["qemu64"]),
    ],
)
def test_init_comments_out_what_is_below_a_dependencys_floor(tmp_path, dependencies, below):
    cpus, commented = initialised(tmp_path, dependencies)
    assert list(commented) == below
    assert all("Below the floor of" in why for why in commented.values())
    assert cpus[-2:] == ["Haswell", "host"]
