"""Instructions, the diagnosis of a cell, and which axis matters."""

import itertools
from pathlib import Path

import iced_x86
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hwmatrix.analysis.blame import separate_failures
from hwmatrix.cell.observation import Death, Observation, Site
from hwmatrix.diagnose.cell import diagnose
from hwmatrix.isa.instruction import decode, parse
from hwmatrix.results import CellResult, Diagnosis

LOGS = Path(__file__).with_name("logs")


@pytest.mark.parametrize(
    ("code", "att", "feature"),
    [
        ("66480f3a22c001", "pinsrq $0x1,%rax,%xmm0", "sse4_1"),
        ("c5f9efc0", "vpxor %xmm0,%xmm0,%xmm0", "avx"),
        ("c5fdefc0", "vpxor %ymm0,%ymm0,%ymm0", "avx2"),
        ("c4e27d1800", "vbroadcastss (%rax),%ymm0", "avx"),
        ("c4e27d18c0", "vbroadcastss %xmm0,%ymm0", "avx2"),
        ("62f2fd287cc0", "vpbroadcastq %rax,%ymm0", "avx512f"),
        ("c5fb2a00", "vcvtsi2sdl (%rax),%xmm0,%xmm0", "avx"),
        ("c5fcc2c001", "vcmpltps %ymm0,%ymm0,%ymm0", "avx"),
        ("660f3a44c000", "pclmullqlqdq %xmm0,%xmm0", "pclmulqdq"),
        ("62f27d2850c0", "vpdpbusd %ymm0,%ymm0,%ymm0", "avx512_vnni"),
        ("c4e27d50c0", "{vex} vpdpbusd %ymm0,%ymm0,%ymm0", "avx_vnni"),
        ("f0480fc708", "lock cmpxchg16b (%rax)", "cx16"),
        ("f30fb8c0", "popcnt %eax,%eax", "popcnt"),
        ("f30fbdc0", "lzcnt %eax,%eax", None),
        ("660fefc0", "pxor %xmm0,%xmm0", None),
        ("0f0b", "ud2", None),
    ],
)
def test_bytes_and_both_syntaxes_give_the_same_feature(code, att, feature):
    decoded = decode(bytes.fromhex(code), "x86_64")
    assert decoded.feature == parse(att).feature == feature
    assert parse("{vex} " * att.startswith("{vex}") + decoded.text).feature == feature


@settings(max_examples=60)
@given(
    st.sampled_from([b"\xc5\xf9", b"\xc5\xfd", b"\xc4\xe2\x7d", b"\x66\x0f\x38", b"\x66\x0f"]),
    st.binary(min_size=8),
)
def test_a_debuggers_text_never_gives_another_feature_than_the_bytes(prefix, rest):
    instruction = iced_x86.Decoder(64, prefix + rest).decode()
    feature = (decoded := decode(prefix + rest, "x86_64")) and decoded.feature
    assume(decoded and not str(feature).startswith("avx_"))  # These are told from AVX-512 by a prefix.
    for syntax in (iced_x86.FormatterSyntax.GAS, iced_x86.FormatterSyntax.INTEL):
        assert parse(iced_x86.Formatter(syntax).format(instruction)).feature in (feature, None)


@pytest.mark.parametrize(
    ("word", "feature"),
    [
        (0xB8E00020, "atomics"),
        (0x4E809400, "asimddp"),
        (0x2518E3E0, "sve"),
        (0xB8BFC020, "lrcpc"),
        (0x1EE02800, "fphp"),
        (0x6E40FC00, "bf16"),
        (0xD503233F, None),  # PACIASP is a hint, which every CPU ignores.
        (0x8B020020, None),
    ],
)
def test_arm_instructions(word, feature):
    decoded = decode(word.to_bytes(4, "little"), "aarch64")
    assert decoded.feature == parse(decoded.text).feature == feature


def log(name):
    return (LOGS / f"{name}.log").read_text()


def test_a_childs_illegal_instruction_outranks_the_exception_that_it_caused():
    death = Death(9, "SIGILL", "/bin/worker", site=Site(bytes.fromhex("c5fdefc0"), "/lib/libx.so.1", 0x10))
    found = diagnose(Observation(1, log("exception/python"), [death])).diagnosis
    assert found.summary == "SIGILL at libx.so.1+0x10: `vpxor ymm0, ymm0, ymm0` needs avx2"


def test_output_alone_cannot_claim_a_fault():
    findings = diagnose(Observation(1, log("illegal-instruction/hs_err-avx2")))
    assert (findings.signal, findings.diagnosis.kind) == (None, "unknown")


@pytest.mark.parametrize(
    ("name", "signal"),
    [
        ("heap-corruption/string-tensor-loop", "SIGABRT"),
        ("uncaught-native-exception/gpu-worker-exception", "SIGABRT"),
        ("out-of-memory/bad-alloc", "SIGABRT"),
        ("cpu-check/written-tensorflow", "SIGABRT"),
        ("unknown/abort", "SIGABRT"),
        ("segfault/bash", "SIGSEGV"),
        ("cpu-check/numpy-baseline", None),
        ("exception/bert-vocabulary", None),
        ("out-of-memory/jvm-native", None),
        ("symbol-version/java", None),
    ],
)
def test_a_failed_cell_is_not_blamed_on_an_earlier_warning(name, signal):
    deaths = [Death(2, signal, "/bin/program", is_main=True)] if signal else []
    found = diagnose(Observation(1, log("missing-library/missing-cudart") + log(name), deaths)).diagnosis
    assert found.kind == name.partition("/")[0]


def test_a_silent_fallback_is_diagnosed_when_the_cell_fails_its_expectation():
    found = diagnose(Observation(0, log("missing-library/missing-cudart"))).diagnosis
    assert (found.kind, found.library) == ("missing-library", "libcudart")


SIGILL = Diagnosis(kind="illegal-instruction", summary="SIGILL", feature="avx", library="libtf.so.2")
THROWN = Diagnosis(kind="exception", summary="IndexError")


def cell(outcome, **axes):
    verdict, diagnosis = ("known", outcome) if isinstance(outcome, Diagnosis) else (outcome, None)
    return CellResult(id=str(axes), scenario="s", axes=axes, verdict=verdict, diagnosis=diagnosis)


def sentences(outcome, **values):
    rows = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
    return [found.sentence for found in separate_failures([cell(outcome(**row), **row) for row in rows])]


def test_avx_matters_and_the_jdk_does_not():
    found = sentences(
        lambda cpu, jdk: "pass" if cpu == "SandyBridge" else SIGILL,
        cpu=["core2duo", "Nehalem", "SandyBridge"],
        jdk=["8", "21"],
    )
    assert found == ["cpu lacks avx; the JDK makes no difference"]


def test_the_cpu_is_cleared_though_the_control_ran_on_one_alone():
    cells = [cell(THROWN, framework="nlp@5", cpu=cpu, jdk="8") for cpu in ("host", "SandyBridge", "Haswell")]
    (found,) = separate_failures([*cells, cell("pass", framework="nlp@3", cpu="host", jdk="8")])
    assert found.sentence == "framework is nlp@5; the CPU makes no difference"
    assert found.cells == [each.id for each in cells]


def test_axes_that_changed_together_are_not_told_apart():
    cells = [cell(SIGILL, cpu="Nehalem", jdk="8"), cell("pass", cpu="Haswell", jdk="21")]
    assert separate_failures(cells)[0].sentence == (
        "cpu lacks avx, or else jdk is 8; the cells that ran do not tell which"
    )


def test_a_cell_that_did_not_run_supports_nothing():
    found = sentences(lambda cpu: THROWN if cpu == "Nehalem" else "error", cpu=["Nehalem", "Haswell"])
    assert found == ["it fails in every cell that ran"]


def test_a_feature_is_not_named_where_no_fault_shows_it():
    found = sentences(lambda cpu: THROWN if cpu == "Nehalem" else "pass", cpu=["Nehalem", "Haswell"])
    assert found == ["cpu is Nehalem"]


@given(
    st.sets(st.tuples(st.sampled_from(["8", "11", "17"]), st.sampled_from(["none", "driver"])), min_size=1)
)
def test_an_axis_is_cleared_only_if_changing_it_never_changes_the_outcome(failing):
    jdks, states = ["8", "11", "17"], ["none", "driver"]
    (found,) = sentences(
        lambda jdk, cuda: THROWN if (jdk, cuda) in failing else "pass", jdk=jdks, cuda=states
    )
    is_idle = all((jdk, cuda) in failing for jdk in jdks for _, cuda in failing)
    assert ("the JDK" in found) == is_idle


def test_one_known_entry_is_one_failure_however_it_shows():
    def cell(framework, jdk, kind):
        ending = {"verdict": "known", "reason": "It overruns."} if kind else {"verdict": "pass"}
        diagnosis = Diagnosis(kind=kind or "none", summary=f"It is {kind}.")
        axes = {"framework": framework, "jdk": jdk}
        return CellResult(id=framework + jdk, scenario="s", axes=axes, diagnosis=diagnosis, **ending)

    old = [cell("tf@1", "8", "heap-corruption"), cell("tf@1", "11", "segfault")]
    (found,) = separate_failures([*old, cell("tf@2", "8", None), cell("tf@2", "11", None)])
    assert found.sentence == "framework is tf@1; the JDK makes no difference"
