"""CPU values, and reporters' machines as masks."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.machine_files import match_machine
from hwmatrix.isa.x86_64.models import measured_models

LSCPU = (CHECKOUT / "tests" / "machines" / "core-i5-560m.lscpu.txt").read_text()
FLAGS = LSCPU.partition("Flags:")[2].strip()
SWITCHES = st.dictionaries(
    st.sampled_from(
        [
            "ssse3",
            "sse4_1",
            "sse4_2",
            "popcnt",
            "aes",
            "avx",
            "avx2",
            "fma",
            "bmi2",
            "movbe",
            "f16c",
            "sha_ni",
        ]
    ),
    st.sampled_from("+-"),
)


def test_levels_are_models_and_avx512_cannot_be_emulated():
    assert parse_cpu("X86-64-V2").features == parse_cpu("Nehalem").features
    assert "avx512f" in parse_cpu("x86-64-v4").missing
    assert parse_cpu("Haswell,+avx512f").missing == {"avx512f"}
    assert not parse_cpu("Haswell").missing
    assert parse_cpu("Cortex-A72").arch.name == "aarch64"


@given(st.sampled_from(sorted(measured_models())), SWITCHES, st.sampled_from([str.upper, str.lower]))
def test_a_name_reads_back_as_itself(model, switches, case):
    cpu = parse_cpu(case(",".join([model, *(sign + feature for feature, sign in switches.items())])))
    assert parse_cpu(cpu.name) == cpu
    assert {feature: "+" if feature in cpu.features else "-" for feature in switches} == switches


@given(st.sampled_from(["core2duo", "Nehalem", "IvyBridge", "Haswell", "EPYC"]), SWITCHES)
def test_a_masks_own_cpuinfo_gives_its_instructions_back(model, switches):
    cpu = parse_cpu(",".join([model, *(sign + feature for feature, sign in switches.items())]))
    match = match_machine(cpu.cpuinfo(2))
    assert match.caveats == []
    assert match.cpu.features ^ cpu.features <= {
        "pcid",
        "x2apic",
        "invpcid",
        "monitor",
        "smep",
        "smap",
        "xgetbv1",
    }


@pytest.mark.parametrize(
    "pasted",
    [
        LSCPU,
        LSCPU.replace("Flags", "Drapeaux "),
        textwrap.indent(LSCPU, "> "),
        f"GenuineIntel\n```\n{FLAGS}\n```",
        "GenuineIntel\nFlags: " + "\n    ".join(textwrap.wrap(FLAGS, 40)),
        "GenuineIntel\nFlags: " + FLAGS.replace("sse4_2", "sse4\n       _2"),
    ],
    ids=["plain", "translated", "quoted", "bare", "folded", "folded in a word"],
)
def test_lscpu_as_people_paste_it(pasted):
    match = match_machine(pasted)
    assert (match.cpu.name, match.caveats) == ("Westmere,+rdtscp", [])


def test_what_cannot_be_matched_is_said():
    server = match_machine(parse_cpu("Skylake-Server").cpuinfo(1))
    assert "avx2" in server.cpu.features
    assert server.caveats == ["QEMU cannot emulate avx512bw avx512cd avx512dq avx512f avx512vl"]


def test_the_cpu_line_of_an_hs_err():
    line = "CPU:total 2 family 6 model 26, cmov, sse, sse2, sse3, ssse3, sse4.1, sse4.2, popcnt, tsc"
    match = match_machine(line)
    assert match.cpu.name == "Nehalem"
    assert "silent" in match.caveats[0]


def test_an_arm_machine():
    match = match_machine("Features\t: fp asimd evtstrm crc32 cpuid\n")
    assert "atomics" not in match.cpu.features
    assert match.caveats == ["the mask adds aes pmull sha1 sha2"]


def test_text_with_no_features_is_refused():
    with pytest.raises(ValueError, match="lists no CPU features"):
        match_machine("Model name: Intel Core i5\n")
