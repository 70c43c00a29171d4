"""Go programs, and those with no index of unwind entries, run in place, unaltered and without a leak."""

import os
import subprocess
from pathlib import Path

import pytest
from fuzzing import without_sections
from support import run, shell, write_project

pytestmark = pytest.mark.engine

GO_WORK = "{0} compute && {0} faults && {0} pages"
HIDING_PLACES = ["plain", "computed", "overlapping"]
THROWS = r"""
    #include <cstdio>
    #include <stdexcept>

    extern char __executable_start[], etext[];

    // A switch whose first case cannot happen, as GCC writes it. Only its table leads to the pages of AVX.
    __asm__(".text; .cfi_startproc; lea 3f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax\n"
            "jmp *%rax; 1: .rept 4096; vpxor %xmm0, %xmm0, %xmm0; .endr; ret; .cfi_endproc; 2: nop\n"
            ".section .rodata; .balign 4; 3: .long 2b - 3b, 1b - 3b, 0; .text");

    int main(int argc, char **argv) {
        int caught = 0;
        for (int i = 0; i < 1000; i++) try {
            throw std::runtime_error("thrown");
        } catch (const std::exception &) {
            if (argc > 1) __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
            caught++;
        }
        char *start, *end, access[5];
        long guarded = 0;
        FILE *maps = fopen("/proc/self/maps", "r");
        while (fscanf(maps, "%p-%p %4s%*[^\n]", &start, &end, access) == 3)
            if (start > __executable_start && start < etext && access[2] != 'x') guarded += end - start;
        printf("%d caught, %ld pages guarded\n", caught, guarded / 4096);
    }
"""


def build_go(output, *flags, **env):
    command = ["go", "build", "-buildvcs=false", "-o", output, *flags]
    source = Path(__file__).with_name("go_program")
    subprocess.run(command, cwd=source, env={**os.environ, **env}, check=True, timeout=600)
    return output


def strip_sections(program):
    bare = program.with_name(f"{program.name}-bare")
    bare.write_bytes(without_sections(program.read_bytes()))
    bare.chmod(0o755)
    return bare


def on_host(*command):
    return subprocess.check_output(command, text=True, timeout=60)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    built = [build_go(folder / "go", "-ldflags=-s -w"), build_go(folder / "hostile", "-tags=hostile")]
    command = ["g++", "-O2", "-static", "-s", "-Wl,--no-eh-frame-hdr", "-o", folder / "throws", "-xc++", "-"]
    subprocess.run(command, input=THROWS, text=True, check=True, timeout=600)
    built += [folder / "throws", strip_sections(folder / "throws")]
    return {program.name: program for program in built}


@pytest.fixture(scope="module")
def outcome(programs, tmp_path_factory):
    def case(name, script):
        return shell(script.replace("PROGRAM", f"./{name}"), files={name: programs[name]})

    scenarios = {"go": case("go", GO_WORK.format("PROGRAM"))}
    scenarios |= {name: case("hostile", f"exec PROGRAM {name}") for name in (*HIDING_PLACES, "tables")}
    for name in ("throws", "throws-bare"):
        scenarios |= {name: case(name, "PROGRAM"), f"{name}-avx": case(name, "exec PROGRAM avx")}
    project = write_project(tmp_path_factory.mktemp("scan"), scenarios, cpu=["Westmere"])
    return run(project, "sandbox", "--mask", "native")


def check_go(cell, program):
    assert (cell["verdict"], cell["mask"]) == ("pass", "native"), cell
    digest, recovered, *mappings = cell["output"].split()
    assert (digest, recovered) == (on_host(program, "compute").strip(), "400")
    assert mappings.count("r-xp") == 1


def test_go_computes_and_recovers_with_no_page_guarded(outcome, programs):
    check_go(outcome.cell("go"), programs["go"])


@pytest.mark.slow
def test_the_same_holds_however_go_is_linked(tmp_path):
    pie = build_go(tmp_path / "pie", "-buildmode=pie", "-ldflags=-s -w")
    external = build_go(tmp_path / "external", "-ldflags=-s -w -linkmode=external -extldflags=-static")
    programs = {program.name: program for program in (pie, external, strip_sections(pie))}
    scenarios = {name: shell(GO_WORK.format(f"./{name}"), files={name: programs[name]}) for name in programs}
    project = write_project(tmp_path / "project", scenarios, cpu=["Westmere"])
    outcome = run(project, "sandbox", "--mask", "native")
    for name, program in programs.items():
        check_go(outcome.cell(name), program)


@pytest.mark.parametrize("name", [*HIDING_PLACES, "throws-avx", "throws-bare-avx"])
def test_avx_is_caught_in_go_assembly_and_in_a_handler(outcome, name):
    cell = outcome.cell(name)
    assert (cell["verdict"], cell["signal"], cell["mask"]) == ("fail", "SIGILL", "native"), cell
    assert cell["diagnosis"]["instruction"] == "vpxor xmm0, xmm0, xmm0"


def test_data_in_go_assembly_keeps_its_bytes(outcome):
    assert outcome.cell("tables")["output"] == "c5f9efc00fa2 c5f9efc00fa2\n"


@pytest.mark.parametrize("name", ["throws", "throws-bare"])
def test_a_static_program_that_throws_runs_in_place(outcome, name):
    cell = outcome.cell(name)
    assert (cell["verdict"], cell["mask"]) == ("pass", "native"), cell
    caught, guarded = (int(word) for word in cell["output"].split() if word.isdigit())
    assert caught == 1000
    assert guarded <= 2


@pytest.mark.slow
def test_go_finds_its_code_unchanged_in_fips_mode(tmp_path):
    if "GOFIPS140" not in on_host("go", "env"):
        pytest.skip("FIPS 140 mode came with Go 1.24")
    ordinary, by_default = build_go(tmp_path / "ordinary"), build_go(tmp_path / "fips", GOFIPS140="latest")
    scenarios = {
        "asked": shell("GODEBUG=fips140=on ./ordinary compute", files={"ordinary": ordinary}),
        "built-in": shell("./fips compute", files={"fips": by_default}),
    }
    outcome = run(
        write_project(tmp_path / "project", scenarios, cpu=["Westmere"]), "sandbox", "--mask", "auto"
    )
    for name in scenarios:
        cell = outcome.cell(name)
        assert (cell["verdict"], cell["output"]) == ("pass", on_host(ordinary, "compute")), cell
    assert "GODEBUG has Go check a hash of its own code" in outcome.cell("asked")["mask_reason"]
    assert outcome.cell("built-in")["mask"] == "native"
