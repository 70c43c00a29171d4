"""Quirks in real cells: what a program meets, and the proof of it."""

import os
from contextlib import nullcontext

import pytest
from reporting import call
from support import CHECKOUT, compile_c, hwmatrix, planned, python, run, shell, write_project

from hwmatrix.quirks.folders import NoexecTmp
from hwmatrix.quirks.large_pages import LargePages
from hwmatrix.quirks.registry import parse_quirk

pytestmark = pytest.mark.engine

ARM = "cortex-a76"
LOOKS_AROUND = """
    import ctypes, glob, os, shutil, tempfile, threading, _struct

    def attempt(action):
        try:
            action()
        except (OSError, RuntimeError):
            return "no"
        return "yes"

    def load_from(folder):
        ctypes.CDLL(shutil.copy(_struct.__file__, folder))

    folders = (tempfile.gettempdir(), "/var/tmp", "/dev/shm")
    print("loads", *(attempt(lambda: load_from(folder)) for folder in folders))
    print("home", attempt(lambda: os.mkdir(os.path.expanduser("~/.cache"))))
    print("thread", attempt(threading.Thread().start))
    print("pidfd", "yes" if ctypes.CDLL(None).syscall(434, os.getpid(), 0) > 0 else "no")
    os.sched_setaffinity(0, range(64))
    counts = {
        os.cpu_count(),
        len(os.sched_getaffinity(0)),
        max(os.sched_getaffinity(0)) + 1,
        ctypes.CDLL(None).sched_getcpu() + 1,
        os.sysconf("SC_NPROCESSORS_CONF"),
        open("/proc/cpuinfo").read().count("processor\\t"),
        len(glob.glob("/sys/devices/system/cpu/cpu[0-9]*")) or os.cpu_count(),
    }
    print("one core", counts == {1})
    print("getrandom", attempt(lambda: os.getrandom(8)))
    print("3.10", os.uname().release == open("/proc/sys/kernel/osrelease").read().strip() == "3.10.0")
    flag = "/proc/sys/crypto/fips_enabled"
    print("fips", os.path.exists(flag) and open(flag).read() == "1\\n")
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        print("65 MB", attempt(lambda: os.posix_fallocate(file.fileno(), 0, 65 << 20)))
    print("sysfs", attempt(lambda: os.listdir("/sys/devices/system/cpu")))
    print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("Cap")))
"""
USUAL = {
    "loads": "yes yes yes",
    "home": "yes",
    "thread": "yes",
    "pidfd": "yes",
    "one core": str(os.cpu_count() == 1),
    "getrandom": "yes",
    "3.10": "False",
    "fips": "False",
    "65 MB": "yes",
    "sysfs": "yes",
}
CHANGES = {
    "none": {},
    "noexec-tmp": {"loads": "no no no"},
    "read-only-home": {"home": "no"},
    "one-core": {"one core": "True"},
    "old-seccomp": {"thread": "no", "pidfd": "no"},
    "old-kernel": {"pidfd": "no"},
    "linux-3.10": {"pidfd": "no", "getrandom": "no", "3.10": "True"},
    "fips": {"fips": "True"},
    "small-shm": {"65 MB": "no"},
    "no-sysfs": {"sysfs": "no"},
}
ALL_AT_ONCE = "fips+linux-3.10+no-sysfs+noexec-tmp+old-seccomp+one-core+read-only-home+small-shm"
ALL_UNDER_QEMU = "fips+no-sysfs+one-core+read-only-home+small-shm"
ON_THE_HOST = [*CHANGES, ALL_AT_ONCE, ALL_UNDER_QEMU]


def assert_each_changes_only_its_own(cells):
    for cell in cells:
        quirk = parse_quirk(cell["axes"]["quirk"])
        changes = {key: value for part in quirk.parts for key, value in CHANGES.get(part.name, {}).items()}
        lines = [f"{name} {value}" for name, value in (USUAL | changes).items()]
        *seen, capabilities = cell["output"].splitlines() or [""]
        assert (cell["verdict"], seen) == ("pass", lines), cell
        *held, bounding, ambient = (int(each, 16) for each in capabilities.split())
        assert (held, ambient) == ([0, 0, 0], 0)
        assert bounding == 0
        assert cell["proof"].get("quirk", {}) == quirk.expected


def test_a_program_meets_each_quirk(engine, tmp_path):
    outcome = run(write_project(tmp_path, {"s": python(LOOKS_AROUND)}, quirk=ON_THE_HOST), engine)
    assert len(outcome.cells) == len(ON_THE_HOST)
    assert_each_changes_only_its_own(outcome.cells)


@pytest.mark.slow
def test_a_program_meets_each_quirk_on_podman(own_podman, tmp_path):
    write_project(tmp_path, {"s": python(LOOKS_AROUND)}, quirk=ON_THE_HOST)
    assert_each_changes_only_its_own(run(tmp_path, "podman", env=own_podman).cells)


@pytest.mark.parametrize("mask", ["qemu", pytest.param("native", marks=pytest.mark.slow)])
def test_under_a_mask_a_quirk_is_true_or_unavailable(tmp_path, mask):
    on_arm = ["16k-pages", "64k-pages", "39-bit-addresses"]
    write_project(tmp_path, {"s": python(LOOKS_AROUND)}, cpu="Nehalem", quirk=ON_THE_HOST[1:] + on_arm)
    cells = run(tmp_path, "sandbox", "--mask", mask).cells
    refused = {cell["axes"]["quirk"]: cell["reason"] for cell in cells if cell["verdict"] == "unavailable"}
    assert all("choose an Arm CPU" in refused.pop(quirk) for quirk in on_arm)
    beyond_qemu = ["noexec-tmp", "old-seccomp", "old-kernel", "linux-3.10", ALL_AT_ONCE]
    assert list(refused) == (beyond_qemu if mask == "qemu" else [])
    assert all("--mask auto" in reason for reason in refused.values())
    assert_each_changes_only_its_own([cell for cell in cells if cell["verdict"] != "unavailable"])


@pytest.mark.slow
def test_a_program_meets_the_quirks_on_arm(tmp_path):
    quirks = [f"39-bit-addresses+{ALL_UNDER_QEMU}", f"16k-pages+{ALL_AT_ONCE}", "linux-3.10+one-core"]
    cells = run(write_project(tmp_path, {"s": python(LOOKS_AROUND)}, cpu=ARM, quirk=quirks), "sandbox").cells
    assert [cell["mask"] for cell in cells] == ["qemu", "qemu-system", "qemu-system"]
    assert_each_changes_only_its_own(cells)


def no_arguments(mask):
    return nullcontext([])


def nothing(mask):
    return {}


def only(*arguments):
    return lambda mask: nullcontext(list(arguments))


@pytest.mark.parametrize(
    ("quirk", "part", "left_out", "complaint"),
    [
        ("noexec-tmp", "noexec_folders", (), "/tmp: 'write ok, map as code ok, run ok'"),
        ("noexec-tmp", "noexec_folders", ("/tmp", "/var/tmp"), "hold: /dev/shm"),
        ("read-only-home", "read_only_folders", (), "/cell/home: 'write ok"),
        ("one-core", "supervisor_arguments", no_arguments, "sched_getaffinity"),
        ("one-core", "files", nothing, "/proc/cpuinfo"),
        ("one-core", "folders", nothing, "online in /sys"),
        ("old-seccomp", "supervisor_arguments", no_arguments, "clone3: 'EINVAL' and not 'EPERM'"),
        ("old-kernel", "supervisor_arguments", no_arguments, "clone3: 'EINVAL' and not 'ENOSYS'"),
        ("linux-3.10", "supervisor_arguments", no_arguments, "uname: '"),
        ("linux-3.10", "supervisor_arguments", no_arguments, "the vDSO's note: '"),
        ("linux-3.10", "supervisor_arguments", only("-v", "3.10.0"), "hold: /proc/sys/kernel/osrelease"),
        ("linux-3.10", "supervisor_arguments", only("-e", "38:315-999"), "the kernel has sched_setattr'"),
        ("fips", "supervisor_arguments", no_arguments, "fips_enabled: '"),
        ("fips", "files", nothing, "fips_enabled: '' and not '1'"),
        ("small-shm", "folder_sizes", {}, "a larger file: 'ok' and not 'ENOSPC'"),
        ("small-shm", "folder_sizes", {"/dev/shm": 1 << 20}, "bytes in /dev/shm: '1048576'"),
        ("no-sysfs", "folders", nothing, "cpu: 'ok' and not 'ENOENT'"),
        ("39-bit-addresses", "supervisor_arguments", no_arguments, "512 GB: 'ok' and not 'ENOMEM'"),
        ("39-bit-addresses", "supervisor_arguments", only("-b", "38"), "address: '38' and not '39'"),
        ("fips+small-shm", "folder_sizes", {}, "hold: bytes in /dev/shm"),
        ("fips+small-shm", "supervisor_arguments", no_arguments, "hold: /proc/sys/crypto/fips_enabled"),
    ],
)
def test_the_proof_fails_when_the_quirk_is_not_applied(
    tmp_path, monkeypatch, quirk, part, left_out, complaint
):
    if quirk == "one-core" and len(os.sched_getaffinity(0)) == 1:
        pytest.skip("this host has the quirk itself")
    monkeypatch.setattr(parse_quirk(quirk), part, left_out)
    cpu = ARM if quirk == "39-bit-addresses" else "host"
    write_project(tmp_path, {"s": shell("true")}, cpu=cpu, quirk=quirk)
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache").cells
    assert cell["verdict"] == "error"
    assert f"the quirk {quirk} does not hold" in cell["reason"]
    assert complaint in cell["reason"]


def test_the_proof_sees_that_large_pages_are_not_the_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(LargePages, "refusal", lambda *_: None)
    write_project(tmp_path, {"s": shell("true")}, cpu=ARM, quirk="64k-pages")
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache").cells
    assert (cell["verdict"], cell["mask"]) == ("error", "qemu")
    assert "own page size: '4 kB' and not '64 kB'" in cell["reason"]
    assert "mmap at offset 4096: 'ok' and not 'EINVAL'" in cell["reason"]


def test_a_kernel_does_not_stand_in_for_a_later_one(tmp_path, monkeypatch):
    monkeypatch.setattr(parse_quirk("linux-7.0"), "supervisor_arguments", only("-v", "99.0.0"))
    write_project(tmp_path, {"s": shell("true")}, quirk="linux-7.0")
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache").cells
    assert (cell["verdict"], f"on Linux {os.uname().release}," in cell["reason"]) == ("unavailable", True)


def test_a_version_has_its_own_calls_and_lacks_the_next(tmp_path):
    code = """
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        for name, number in dict(renameat2=316, getrandom=318, execveat=322, statx=332, openat2=437).items():
            if libc.syscall(number, -1, 0, 0, 0, 0) >= 0 or ctypes.get_errno() != errno.ENOSYS:
                print(name, end=" ")
    """
    versions = {"3.14": "", "3.16": "renameat2 ", "3.17": "renameat2 getrandom "}
    versions |= {"4.10": "renameat2 getrandom execveat ", "5.5": "renameat2 getrandom execveat statx "}
    write_project(tmp_path, {"s": python(code)}, quirk=[f"linux-{version}" for version in versions])
    assert [cell["output"] for cell in run(tmp_path, "sandbox").cells] == list(versions.values())


def test_a_loader_refuses_a_library_that_needs_a_later_kernel(tmp_path):
    source = """
        __attribute__((section(".note.ABI-tag"), aligned(4), used))
        const struct { int sizes[2], type; char name[4]; int system, version[3]; } tag =
            {{4, 16}, 1, "GNU", 0, {3, 17, 0}};
    """
    library = compile_c(source, tmp_path / "libnew.so", "-shared")
    scenario = python("import ctypes; ctypes.CDLL('./libnew.so')", files={"libnew.so": library})
    write_project(tmp_path, {"s": scenario}, os="debian-11", quirk=["linux-3.16", "linux-3.17"])
    assert [cell["verdict"] for cell in run(tmp_path, "sandbox").cells] == ["fail", "pass"]


@pytest.mark.parametrize(("cpu", "mask"), [("host", "auto"), ("Nehalem", "auto"), ("Nehalem", "qemu")])
def test_the_fips_flag_is_found_by_any_path(tmp_path, cpu, mask):
    script = """
        env -i cat /proc//sys/./crypto/fips_enabled; ls /proc/sys/crypto
        realpath /proc/sys/crypto/fips_enabled
        cd /proc/sys/kernel && cat ../crypto/fips_enabled && test -r ../crypto/fips_enabled
        ! cat /proc/sys/cryptography 2>/dev/null && ! (echo 0 >/proc/sys/crypto/fips_enabled) 2>/dev/null
    """
    write_project(tmp_path, {"s": shell(script)}, cpu=cpu, quirk="fips")
    (cell,) = run(tmp_path, "sandbox", "--mask", mask).cells
    assert cell["verdict"] == "pass", cell
    assert cell["output"].split() == ["1", "fips_enabled", "/proc/sys/crypto/fips_enabled", "1"]


def test_a_redirected_call_leaves_its_registers_as_they_were(tmp_path):
    source = """
        int main(void) {
            const char *path = "/proc/version", *after = path;
            long result = 257; /* openat */
            __asm__ volatile("syscall" : "+a"(result), "+S"(after) : "D"(-100), "d"(0) : "rcx", "r11");
            return result < 0 || after != path;
        }
    """
    scenario = {"run": ["./opens"], "files": {"opens": compile_c(source, tmp_path / "opens")}}
    (cell,) = run(write_project(tmp_path, {"s": scenario}, quirk="linux-4.4"), "sandbox").cells
    assert cell["verdict"] == "pass", cell


def test_with_39_bits_the_record_still_has_loads_faults_and_stacks(tmp_path):
    library = "void fall(volatile int *place) { *place = 1; }"
    source = """
        #include <dlfcn.h>
        int main(void) { ((void (*)(int *))dlsym(dlopen("./libfall.so", RTLD_NOW), "fall"))(0); return 0; }
    """
    target = "aarch64-linux-gnu.2.17"
    files = {
        "libfall.so": compile_c(library, tmp_path / "libfall.so", "-shared", target=target),
        "falls": compile_c(source, tmp_path / "falls", "-ldl", target=target),
    }
    write_project(
        tmp_path, {"s": {"run": ["./falls"], "files": files}}, cpu=ARM, quirk=["none", "39-bit-addresses"]
    )
    usual, small = run(tmp_path, "sandbox").cells
    assert (small["signal"], small["diagnosis"]["stack"][0]["function"]) == ("SIGSEGV", "fall"), small
    assert "/cell/scenario/libfall.so" in [file["path"] for file in small["loaded"]]
    assert (small["diagnosis"], small["loaded"]) == (usual["diagnosis"], usual["loaded"])


def test_the_proof_sees_that_qemu_maps_code_from_a_noexec_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(NoexecTmp, "refusal", lambda *_: None)
    write_project(tmp_path, {"s": shell("true")}, cpu="Nehalem", quirk="noexec-tmp")
    (cell,) = call(tmp_path, "run", "--engine", "sandbox", "--no-cache", "--mask", "qemu").cells
    assert (cell["verdict"], "map as code ok, run EACCES" in cell["reason"]) == ("error", True)


def test_cells_that_run_together_get_different_cores(tmp_path):
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("this host has one core")
    scenario = shell("grep Cpus_allowed_list /proc/self/status; nproc --all; sleep 2")
    write_project(tmp_path, {"a": scenario, "b": scenario}, quirk="one-core")
    first, second = (cell["output"].split() for cell in run(tmp_path, "sandbox", "--jobs", "2").cells)
    assert first[1] != second[1]
    assert first[2] == second[2] == "1"


def test_a_shell_has_the_quirk(tmp_path):
    (cell,) = planned(write_project(tmp_path, {"s": shell("true")}, quirk="one-core"))
    assert hwmatrix("shell", "--engine", "sandbox", cell.id, "--", "nproc", cwd=tmp_path).stdout == "1\n"


def test_a_stored_pass_does_not_stand_in_for_a_quirk_and_an_answer_cannot_agree_with_itself(tmp_path):
    scenario = shell("touch ~/f 2>/dev/null; echo $?", agree=True)
    for quirk, verdict in (("none", "pass"), ("read-only-home", "fail")):
        write_project(tmp_path, {"s": scenario}, quirk=quirk)
        (cell,) = call(tmp_path, "run", "--engine", "sandbox").cells
        assert cell["verdict"] == verdict


@pytest.mark.slow
def test_a_suite_goes_on_after_a_crash_with_each_quirk(tmp_path):
    tests = "import os\ndef test_crashes(): os.abort()\ndef test_passes(tmp_path): (tmp_path / 'f').touch()\n"
    scenario = {"suite": {"runner": "pytest", "paths": ["test_it.py"]}, "files": {"test_it.py": tests}}
    write_project(tmp_path, {"s": scenario}, {"py": {"pip": ["pytest"]}}, quirk=ON_THE_HOST)
    outcomes = [[test["outcome"] for test in cell["tests"]] for cell in run(tmp_path, "sandbox").cells]
    assert outcomes == [["crashed", "passed"]] * len(ON_THE_HOST)


@pytest.mark.slow
def test_a_jvm_counts_one_core(tmp_path):
    code = """
        public class Repro {
            public static void main(String[] args) {
                System.out.println(Runtime.getRuntime().availableProcessors());
            }
        }
    """
    scenario = {"frameworks": ["jvm"], "run": "Repro.java", "files": {"Repro.java": code}}
    axes = {"framework": ["jvm"], "cpu": ["host", "Nehalem"], "jdk": [8, 21], "quirk": "one-core"}
    write_project(tmp_path, {"s": scenario}, **axes)
    for mask in ("qemu", "native"):
        assert [cell["output"] for cell in run(tmp_path, "sandbox", "--mask", mask).cells] == ["1\n"] * 4


@pytest.mark.slow
def test_libraries_that_were_unpacked_ahead_do_not_hide_a_quirk(tmp_path):
    recipe = {"maven": ["org.xerial:sqlite-jdbc:3.42.0.0"], "library_path": "*/Linux/x86_64/*.so"}
    files = {"Repro.java": CHECKOUT / "scenarios" / "sqlite-noexec-tmp" / "Repro.java"}
    scenario = {"frameworks": ["db"], "run": "Repro.java", "files": files}
    write_project(tmp_path, {"s": scenario}, {"db": recipe}, framework=["db"], quirk=["none", "noexec-tmp"])
    assert [cell["verdict"] for cell in run(tmp_path, "sandbox").cells] == ["pass", "fail"]


@pytest.mark.slow
def test_the_real_reports_fail_with_their_quirk_and_pass_when_cured(engine, tmp_path):
    names = ("ruff-*", "sqlite-*", "numpy-64k-*", "workerd-*", "opencv-*", "apache-*")
    selection = ("--profile", "nightly", *(word for name in names for word in ("--scenario", name)))
    outcome = run(CHECKOUT, engine, *selection, "--out", tmp_path, timeout=3600)  # It may build a kernel.
    assert (outcome.code, sum(cell["verdict"] == "pass" for cell in outcome.cells)) == (0, 14), outcome
    assert {
        cell["id"]: cell["diagnosis"]["kind"] for cell in outcome.cells if cell["verdict"] == "known"
    } == {
        "apache-linux-3.10__apache__host__quirk-linux-3.10": "refused-system-call",
        "numpy-64k-pages__numpy-cp38@1.19.0__neoverse-n1__py3.9__quirk-64k-pages": "page-size",
        "opencv-fips__opencv@4.13.0.90__host__py3.11__quirk-fips": "restricted-system",
        "ruff-16k-pages__ruff@0.0.259__cortex-a76__py3.11__quirk-16k-pages": "page-size",
        "ruff-16k-pages__ruff@0.0.259__cortex-a76__py3.11__quirk-64k-pages": "page-size",
        "sqlite-noexec-tmp__sqlite-jdbc@3.42.0.0__host__jdk21__quirk-noexec-tmp": "noexec-mount",
        "workerd-39-bit-addresses__workerd@1.20251001.0__cortex-a72__node-20__quirk-39-bit-addresses": (
            "address-space"
        ),
    }


@pytest.mark.slow
def test_bisect_tells_that_the_quirk_is_to_blame(tmp_path):
    write_project(tmp_path, {"s": shell("touch ~/f")})
    found = call(tmp_path, "bisect", "s", "--good", "none", "--bad", "read-only-home", "--engine", "sandbox")
    assert "First bad: read-only-home" in found.stdout, found


@pytest.mark.parametrize("cpu", ["host", pytest.param(ARM, marks=pytest.mark.slow)])
def test_shared_memory_can_be_read_only_beside_noexec(tmp_path, engine, cpu):
    scenario = shell("touch /tmp/file && ! touch /dev/shm/file && stat -f /dev/shm | grep tmpfs")
    axes = {"cpu": cpu, "quirk": "noexec-tmp+read-only-shm"}
    outcome = run(write_project(tmp_path, {"s": scenario}, **axes), engine)
    assert outcome.cell("s")["verdict"] == "pass", outcome
    assert outcome.cell("s")["proof"]["quirk"]["/dev/shm"] == "write EROFS"
