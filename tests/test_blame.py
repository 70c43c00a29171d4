"""Blame names only the features and axes that the cells and the crash bear out."""

import itertools
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from hwmatrix.analysis.blame import separate_failures
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.results import CellResult, Diagnosis

CPUS = ["core2duo", "Nehalem", "SandyBridge", "Haswell", "Haswell,-fma", "Haswell,-avx2"]
FEATURES = ["sse4_2", "avx", "avx2", "fma"]
GRID = [
    dict(zip(("cpu", "jdk", "cuda"), row, strict=True))
    for row in itertools.product(CPUS, ["8", "21"], ["none", "driver"])
]


def crash(feature, library="libx.so"):
    return Diagnosis(kind="illegal-instruction", summary="SIGILL", feature=feature, library=library)


def cell(diagnosis, **axes):
    verdict = "fail" if diagnosis else "pass"
    return CellResult(id=str(axes), scenario="s", axes=axes, verdict=verdict, diagnosis=diagnosis)


def has(axes, feature):
    return feature in parse_cpu(axes["cpu"]).features


def sentences(*cells):
    return [found.sentence for found in separate_failures(cells)]


def test_without_a_pass_blame_says_that_other_failures_may_hide_this_one():
    first, _ = sentences(cell(crash(None), jdk="8"), cell(crash(None, "liby.so"), jdk="21"))
    assert first == "jdk is 8; no cell passed, so the other failures may hide it elsewhere"


def test_a_sole_difference_is_not_named_against_the_crash():
    assert sentences(cell(crash("avx512f"), cpu="Haswell,-fma"), cell(None, cpu="Haswell")) == [
        "cpu is Haswell,-fma"
    ]


def test_no_feature_is_named_for_a_cpu_whose_features_are_not_known():
    assert sentences(cell(crash("avx"), cpu="host"), cell(None, cpu="Haswell")) == ["cpu is host"]


def test_an_earlier_crash_on_an_older_cpu_does_not_hide_the_feature():
    older, newer = cell(crash("sse4_2", "liba.so"), cpu="core2duo"), cell(crash("avx"), cpu="Nehalem")
    assert sentences(older, newer, cell(None, cpu="Haswell")) == ["cpu lacks sse4_2", "cpu lacks avx"]


def test_an_axis_that_only_changes_the_message_is_not_blamed():
    cells = [
        cell(
            Diagnosis(kind="exception", summary=f"Error on {jdk}") if version == "1" else None,
            jdk=jdk,
            framework=version,
        )
        for jdk in ("8", "21")
        for version in "12"
    ]
    assert sentences(*cells) == ["other failures aside, framework is 1"] * 2


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(FEATURES), st.sets(st.sampled_from(CPUS), min_size=2))
def test_a_missing_feature_is_named_and_no_other_axis_is(feature, cpus):
    cells = [cell(None if has(row, feature) else crash(feature), **row) for row in GRID if row["cpu"] in cpus]
    if len({each.verdict for each in cells}) == 2:
        assert sentences(*cells) == [f"cpu lacks {feature}; the JDK and CUDA make no difference"]


OUTCOMES = st.sampled_from([None, None, crash(None), *map(crash, FEATURES), crash("avx", "liby.so")])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, len(GRID) - 1), OUTCOMES, min_size=2))
def test_whatever_is_named_is_borne_out_by_the_cells(outcomes):
    cells = [cell(diagnosis, **GRID[number]) for number, diagnosis in outcomes.items()]
    for found in separate_failures(cells):
        failed = [each for each in cells if each.id in found.cells]
        crashed_on = {each.diagnosis.feature for each in failed} - {None}
        others = [each for each in cells if not each.diagnosis] or [
            each for each in cells if each not in failed
        ]
        claims = found.sentence.removeprefix("other failures aside, ").partition(";")[0]
        for condition in claims.split(", or else "):
            named = re.findall(r"\b(cpu|jdk|cuda) (?:is|lacks) ", condition)
            lacking = re.match(r"cpu lacks (.*?)( and (jdk|cuda) is |$)", condition)
            for feature in lacking[1].split(" and ") if lacking else ():
                assert not any(has(each.axes, feature) for each in failed)
                assert feature in crashed_on or not crashed_on
                assert all(has(each.axes, feature) for each in alike(others, failed, set(named) - {"cpu"}))
            if named:
                assert not alike(others, failed, named), "the condition also holds where it passed"
            for axis in named:
                assert alike(others, failed, set(named) - {axis}), f"the condition does not need {axis}"


def alike(cells, failed, axes):
    """Select the cells that have, on each of these axes, a value that a failed cell has."""
    values = {axis: {each.axes[axis] for each in failed} for axis in axes}
    return [each for each in cells if all(each.axes[axis] in values[axis] for axis in axes)]
