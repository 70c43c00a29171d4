"""The native mask misses no instruction, alters no data, and hands to QEMU what it cannot vouch for."""

import json
from pathlib import Path

import pytest
from support import compile_c, hwmatrix, link_cache, python, run, shell, write_project

pytestmark = pytest.mark.engine

HIDING_PLACES = [
    *("plain", "no_unwind_entry", "behind_data", "computed", "overlapping", "never_named", "loaded"),
    *("generated", "made_executable", "rewritten", "rewrites_itself", "mapped_shared", "mapped_file"),
    *(
        "patches_its_text",
        "in_thread",
        "after_fork",
        "ignores_sigill",
        "rewritten_by_thread",
        "far_from_free_memory",
    ),
    *("after_many_entries", "rewritten_after_many_entries", "replaced_after_many_entries"),
    *("rewritten_through_alias", "rewritten_after_many_stores"),
]
BEYOND_THE_MASK = {
    "discards_its_text": "it discards pages of its code",
    "writes_through_proc": "it opens its own memory for writing",
    "changes_its_code_too_often": "it changes its generated code too often",
    "forbids_the_masks_calls": "its own seccomp filter forbids a call that the mask needs",
}
CRASHES = ["crashes_despite_its_handler", "overflows_its_stack"]
TRANSLATED = {
    "print_interrupted": "0 wrong, 0 strange\n",
    "print_interrupted_far": "0 wrong, 0 strange\n",
    "print_interrupted_shared": "0 wrong, 0 strange\n",
    "print_new_answers": "12345678\n",
    "print_fault_in_branch": "0x8 10 0 6 0\n",
    "print_offspring": "1 2 1000000 1000000 1000000\n",
    "print_own_gs": "41 1 41 42\n",
    "print_vdso": "1\n",
}
REPORTS = [f"print_{name}" for name in ("tables", "traps", "handled_fault", "null_call", "sums", "machine")]
LIBRARY = 'void use_avx(void) { __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0"); }'
JAVA = """
    import com.sun.management.HotSpotDiagnosticMXBean;
    import java.lang.management.ManagementFactory;

    public class Compiles {
        public static void main(String[] args) {
            double sum = 0;
            for (int i = 0; i < 20000000; i++) sum += Math.sqrt(i);
            HotSpotDiagnosticMXBean vm = ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class);
            System.out.println("UseAVX=" + vm.getVMOption("UseAVX").getValue() + " " + (long) sum);
        }
    }
"""
REFUSING = """
    #include <errno.h>
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    int main(int argc, char **argv) {
        struct sock_filter filter[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_CALL, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter})
            || execv(argv[1], argv + 1);
    }
"""
CALLS_THROUGH_LIBFFI = """
    public class Calls {
        static native int abs(int number);

        public static void main(String[] args) {
            com.sun.jna.Native.register(Calls.class, "c");
            long sum = 0;
            for (int i = 0; i < 2000000; i++) sum += abs(-i);
            System.out.println(sum);
        }
    }
"""
FAILS_NATIVELY = "test -e /opt/qemu/qemu-x86_64 || { echo only natively; exit 4; }"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    source = Path(__file__).with_name("native_programs.c").read_text()
    tables = ["-funwind-tables", "-fasynchronous-unwind-tables"]
    return {
        "program": compile_c(source, folder / "program", *tables, "-fPIE", "-pie", "-ldl", "-lpthread"),
        "fixed": compile_c(source, folder / "fixed", *tables, "-no-pie", "-ldl", "-lpthread"),
        "library.so": compile_c(LIBRARY, folder / "library.so", *tables, "-shared"),
    }


def case(name, files, **keys):
    return {"run": ["./program", name], "files": files, **keys}


@pytest.fixture(scope="module")
def project(files, tmp_path_factory):
    on_nehalem = {"only": {"cpu": "Nehalem"}}
    scenarios = {name: case(name, files) for name in (*HIDING_PLACES, *BEYOND_THE_MASK, *REPORTS)}
    each = 'for name in {}; do ./fixed $name; echo "$name $?"; done 2>&1'.format(" ".join(HIDING_PLACES))
    scenarios |= {
        name: case(name, files, **on_nehalem) for name in (*CRASHES, *TRANSLATED, "print_recoveries")
    }
    scenarios |= {
        "fixed-address": shell(each, files=files, **on_nehalem),
        "jvm": {"frameworks": ["jvm"], "run": "Compiles.java", "files": {"Compiles.java": JAVA}},
        "assembly": python("import hashlib; print(hashlib.sha512(bytes(1 << 24)).hexdigest())"),
        "fails-natively": shell(FAILS_NATIVELY, **on_nehalem),
    }
    axes = {"framework": ["py", "jvm"], "cpu": ["Nehalem", "SandyBridge"], "jdk": 8}
    return write_project(tmp_path_factory.mktemp("native"), scenarios, **axes)


@pytest.fixture(scope="module")
def auto(project):
    return run(project, "sandbox", "--mask", "auto", "--out", "auto")


@pytest.fixture(scope="module")
def qemu(project):
    names = ("plain", "loaded", "generated", *REPORTS, "jvm", "assembly")
    return run(
        project, "sandbox", "--mask", "qemu", "--out", "qemu", *(f"--scenario={name}" for name in names)
    )


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_avx_is_caught_natively_wherever_it_hides(auto, place):
    masked, control = auto.cell(place, cpu="Nehalem"), auto.cell(place, cpu="SandyBridge")
    assert (masked["verdict"], masked["signal"], masked["mask"]) == ("fail", "SIGILL", "native"), masked
    assert masked["diagnosis"]["instruction"] == "vpxor xmm0, xmm0, xmm0"
    assert (control["verdict"], control["output"], control["mask"]) == ("pass", "AVX ran\n", "native"), (
        control
    )


def test_the_same_holds_in_a_program_with_a_fixed_address(auto):
    cell = auto.cell("fixed-address")
    assert cell["mask"] == "native"
    assert "AVX ran" not in cell["output"]
    for place in HIDING_PLACES:
        assert f"{place} {1 if place == 'after_fork' else 132}\n" in cell["output"]


@pytest.mark.parametrize("place", ["plain", "loaded", "generated"])
def test_a_trap_is_reported_as_under_qemu(auto, qemu, place):
    native, emulated = auto.cell(place, cpu="Nehalem"), qemu.cell(place, cpu="Nehalem")
    assert (native["mask"], emulated["mask"]) == ("native", "qemu")
    for key in ("verdict", "reason", "signal", "exit_code", "diagnosis"):
        assert native[key] == emulated[key]


@pytest.mark.parametrize("cpu", ["Nehalem", "SandyBridge"])
@pytest.mark.parametrize("name", [*REPORTS, "jvm", "assembly"])
def test_a_program_sees_what_it_sees_under_qemu(auto, qemu, name, cpu):
    native, emulated = auto.cell(name, cpu=cpu), qemu.cell(name, cpu=cpu)
    assert (native["verdict"], native["mask"]) == ("pass", "native"), native
    assert native["output"] == emulated["output"]


def test_what_the_programs_see_is_right(auto):
    def output(name, cpu="Nehalem"):
        return auto.cell(name, cpu=cpu)["output"]

    assert output("print_tables") == "c5f9efc00fa2f30fbdc0\n" * 4
    assert output("print_traps") == "4 1 c0eff9c5\n" * 4
    assert output("print_handled_fault") == "1 1 1 handled\n"
    assert output("print_null_call") == "faulted\n"
    assert output("print_sums").split() == ["3000000", "3000003", "3000006", "3000009"]
    assert output("print_machine") == "cpuid 80982201 generated 80982201 xgetbv 0 hwcap2 0 lzcnt 4\n"
    assert " xgetbv 7 " in output("print_machine", "SandyBridge")
    assert (output("jvm")[:8], output("jvm", "SandyBridge")[:8]) == ("UseAVX=0", "UseAVX=1")


@pytest.mark.parametrize(("name", "output"), TRANSLATED.items())
def test_a_program_cannot_tell_that_it_runs_from_a_copy(auto, name, output):
    cell = auto.cell(name)
    assert (cell["verdict"], cell["mask"], cell["output"]) == ("pass", "native", output), cell


def test_faults_of_the_mask_do_not_crash_threads_that_catch_their_own(auto):
    cell = auto.cell("print_recoveries")
    assert (cell["verdict"], cell["output"]) == ("pass", "recovered\n"), cell


@pytest.mark.parametrize("name", CRASHES)
def test_a_fault_that_no_handler_can_take_is_the_programs_own(auto, name):
    cell = auto.cell(name)
    assert (cell["verdict"], cell["signal"]) == ("fail", "SIGSEGV"), cell
    assert "could not run it" not in (cell["mask_reason"] or "")


@pytest.mark.parametrize("call", ["pwrite64", "process_vm_writev"])
def test_both_masks_hold_on_a_host_that_refuses_a_way_to_write_to_memory(files, tmp_path, call):
    refusing = [compile_c(REFUSING.replace("CALL", call), tmp_path / "refusing")]
    write_project(tmp_path, {"plain": case("plain", files)}, cpu=["Nehalem", "SandyBridge"])
    for mask in ("native", "qemu"):
        run(tmp_path, "sandbox", "--mask", mask)  # The layers are built without the filter.
        cells = run(tmp_path, "sandbox", "--mask", mask, through=refusing).cells
        assert [(cell["verdict"], cell["signal"]) for cell in cells] == [("fail", "SIGILL"), ("pass", None)]


@pytest.mark.parametrize(("name", "why"), BEYOND_THE_MASK.items())
def test_auto_hands_to_qemu_what_the_mask_cannot_check(auto, name, why):
    masked, control = auto.cell(name, cpu="Nehalem"), auto.cell(name, cpu="SandyBridge")
    assert (masked["verdict"], masked["signal"], masked["mask"]) == ("fail", "SIGILL", "qemu"), masked
    assert (control["verdict"], control["mask"]) == ("pass", "qemu")
    assert why in control["mask_reason"]
    assert "cannot run under the CPU mask" in (auto.reports / "summary.md").read_text()


def test_native_refuses_what_it_cannot_check(project):
    outcome = run(
        project, "sandbox", "--mask", "native", "--scenario", "discards_its_text", "--out", "refused"
    )
    assert (outcome.code, {cell["verdict"] for cell in outcome.cells}) == (3, {"error"})
    assert "it discards pages of its code" in outcome.cells[0]["reason"]
    assert "--mask native" in outcome.cells[0]["rerun"]


def test_a_failure_that_only_the_real_cpu_shows_stands(auto):
    cell = auto.cell("fails-natively")
    assert (cell["verdict"], cell["mask"], cell["output"]) == ("fail", "native", "only natively\n")


def test_the_reports_say_which_mask_ran(auto):
    assert "under the native mask" in auto.stdout
    for name in ("summary.md", "junit.xml", "index.html"):
        assert "under the native mask" in (auto.reports / name).read_text(), name


def test_a_stored_result_is_only_reused_under_its_own_mask(cache, tmp_path):
    write_project(tmp_path, {"quiet": shell("true")}, cpu=["host", "Nehalem"])
    seen = []
    for mask in ("native", "qemu", "native"):
        outcome = hwmatrix("run", "--engine", "sandbox", "--mask", mask, cwd=tmp_path)
        seen.append(
            (outcome.cell("quiet", cpu="Nehalem")["mask"], outcome.cell("quiet", cpu="Nehalem")["cached"])
        )
        assert outcome.cell("quiet", cpu="host")["mask"] is None
    assert seen == [("native", False), ("qemu", False), ("native", True)]


def test_scans_are_stored_by_content_and_a_damaged_one_is_made_again(cache, files, tmp_path):
    write_project(tmp_path, {"plain": case("plain", files)}, cpu="Nehalem")
    assert run(tmp_path, "sandbox", "--mask", "native").cells[0]["signal"] == "SIGILL"
    scans = {path: (path.read_bytes(), path.stat().st_ino) for path in cache.glob("scans/*/*")}
    assert len(scans) > 3
    run(tmp_path, "sandbox", "--mask", "native")
    assert {path: (path.read_bytes(), path.stat().st_ino) for path in cache.glob("scans/*/*")} == scans

    for path, (content, _) in scans.items():  # This takes every patch out, and clears every page.
        pages = int.from_bytes(content[20:24], "little")
        path.write_bytes(content[:16] + bytes(4) + content[20:24] + b"\1" * pages)
    assert run(tmp_path, "sandbox", "--mask", "native").cells[0]["signal"] == "SIGILL"
    assert {path: path.read_bytes() for path in scans} == {path: each[0] for path, each in scans.items()}


def test_a_large_library_is_scanned_only_when_its_code_runs(cache, files, tmp_path):
    large = files["library.so"].read_bytes() + bytes(17 << 20)
    programs = {
        "mapped": "from mmap import *; mmap(open_file.fileno(), 0, MAP_PRIVATE, PROT_READ | PROT_EXEC)",
        "runs": "import ctypes; ctypes.CDLL(open_file.name).use_avx()",
    }
    scenarios = {
        name: python(f"open_file = open('./large.so')\n{code}", {"large.so": large})
        for name, code in programs.items()
    }
    write_project(tmp_path, scenarios, cpu="Nehalem")
    seen = []
    for name in programs:
        (cell,) = run(tmp_path, "sandbox", "--mask", "native", "--scenario", name).cells
        pages = [int.from_bytes(path.read_bytes()[20:24], "little") for path in cache.glob("scans/*/*")]
        seen.append((cell["mask"], cell["signal"], pages.count(-(-len(large) // 4096))))
    assert seen == [("native", None, 0), ("native", "SIGILL", 1)]


def test_a_missing_instruction_is_caught_in_a_library_that_is_too_large_to_scan_yet(cache, tmp_path):
    filler = '__asm__(".text\\n.fill 100 << 20, 1, 0x90");'
    source = f"{LIBRARY} int main(void) {{ use_avx(); }} {filler}"
    program = compile_c(source, tmp_path / "large", "-Wl,--no-gc-sections")
    write_project(tmp_path, {"large": {"run": ["./it"], "files": {"it": program}}}, cpu="Nehalem")
    (cell,) = run(tmp_path, "sandbox", "--mask", "native").cells
    assert program.stat().st_size > 100 << 20
    assert (cell["signal"], cell["diagnosis"]["instruction"]) == ("SIGILL", "vpxor xmm0, xmm0, xmm0")


def test_a_jvm_that_calls_generated_code_all_the_time_runs_natively(tmp_path):
    scenario = {"frameworks": ["jna"], "run": "Calls.java", "files": {"Calls.java": CALLS_THROUGH_LIBFFI}}
    frameworks = {"jna": {"maven": ["net.java.dev.jna:jna:5.15.0"]}}
    write_project(tmp_path, {"calls": scenario}, frameworks=frameworks, framework="jna", cpu="Nehalem", jdk=8)
    (cell,) = run(tmp_path, "sandbox", "--mask", "native").cells
    assert (cell["verdict"], cell["output"]) == ("pass", f"{sum(range(2000000))}\n"), cell


def test_tables_that_trap_nothing_fail_the_proof(auto, tmp_path):
    cache = link_cache(tmp_path / "cache", copy="tables-*")
    for table in cache.glob("layers/tables-*/files/instructions"):
        index = 16 * 32 * 256 * 2
        table.write_bytes(table.read_bytes()[:index] + table.read_bytes()[index:].replace(b"\1", b"\0"))
    write_project(tmp_path, {"quiet": shell("true")}, cpu="Nehalem")
    refused, fallen_back = (
        run(tmp_path, "sandbox", "--mask", mask, "--out", mask, env={"HWMATRIX_CACHE": str(cache)}).cells[0]
        for mask in ("native", "auto")
    )
    assert refused["verdict"] == "error"
    assert "no trap on instructions of" in refused["reason"]
    assert (fallen_back["verdict"], fallen_back["mask"]) == ("pass", "qemu")
    assert "the proof failed" in fallen_back["mask_reason"]


def test_avx512_runs_natively_where_the_host_has_it_and_newer_extensions_trap(tmp_path):
    instructions = {"v4": "vpabsq %zmm0, %zmm0", "vnni": "vpdpbusd %zmm0, %zmm0, %zmm0"}
    scenarios = {}
    for name, instruction in instructions.items():
        program = compile_c(f'int main(void) {{ __asm__ volatile("{instruction}"); }}', tmp_path / name)
        scenarios[name] = {"run": ["./it"], "files": {"it": program}}
    outcome = run(write_project(tmp_path, scenarios, cpu="x86-64-v4"), "sandbox", "--mask", "auto")
    listed = json.loads(hwmatrix("cpus", "--json", cwd=tmp_path).stdout)
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text().split()
    assert next(cpu["native"] for cpu in listed if cpu["name"] == "Skylake-Server") == has_avx512
    if has_avx512:
        assert [(cell["verdict"], cell["mask"]) for cell in outcome.cells] == [
            ("pass", "native"),
            ("fail", "native"),
        ]
        assert outcome.cell("vnni")["diagnosis"]["feature"] == "avx512_vnni"
    else:
        assert [cell["verdict"] for cell in outcome.cells] == ["unavailable"] * 2
        assert "this host has no avx512" in outcome.cells[0]["reason"]
