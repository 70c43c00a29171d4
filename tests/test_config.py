"""Reading matrix.yaml and scenario.yaml: mistakes are named, and how a file is saved does not matter."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import hwmatrix, planned, write_files

from hwmatrix.base.document import Document
from hwmatrix.errors import InputError

MATRIX = """\
version: 1
frameworks:
  numpy:
    pip: ["numpy=={version}"]
matrix:
  cpu: [Nehalem, "Haswell,-sse4_2"]
  framework: [numpy@2.10]
  python: [3.10]
profiles:
  smoke: {only: {cpu: Nehalem}}
"""
SCENARIO = """\
frameworks: [numpy]
run: repro.py
known:
  - when: {cpu: {lacks: avx}}
    signal: SIGILL
"""


def project(folder, matrix=MATRIX, scenario=SCENARIO):
    files = {"matrix.yaml": matrix, "scenarios/s/scenario.yaml": scenario, "scenarios/s/repro.py": ""}
    return write_files(folder, files)


def cells(folder, **selection):
    return [cell.axes for cell in planned(folder, **selection)]


def test_scalars_stay_as_written(tmp_path):
    assert {(axes["python"], axes["framework"]) for axes in cells(project(tmp_path))} == {
        ("3.10", "numpy@2.10")
    }


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("  cpu:", "  cpus:", 6, "unknown key 'cpus'; did you mean 'cpu'?"),
        ("  python: [3.10]", "  python: [3.10]\n  cpu: host", 9, "duplicate key 'cpu', also on line 6"),
        ("[Nehalem,", "[Nehalm,", 6, "did you mean 'Nehalem'?"),
        ("-sse4_2", "-avx3", 6, "unknown CPU feature 'avx3'; did you mean 'avx"),
        ("-sse4_2", "avx2", 6, "needs a sign"),
        ("-sse4_2", "-atomics", 6, "a feature of Arm"),
        ('"Haswell,-sse4_2"', "Haswell,-avx2", 6, "quote it"),
        ("[numpy@2.10]", "\n    - numpy@1\n    - nunpy@2", 9, "did you mean 'numpy'?"),
        ("numpy@2.10", "numpy", 7, "needs a version"),
        ("numpy@2.10", '"numpy@1;rm"', 7, "not a framework and one version"),
        ("{version}", "{verison}", 4, "did you mean '{version}'?"),
        ("numpy=={version}", "--index-url x", 4, "neither a requirement"),
        ("    pip:", "    maven: a:b:1\n    pip:", 3, "either `pip`, or `maven`"),
        ("[3.10]", "[]", 8, "at least 1 item"),
        ("[3.10]", "[three]", 8, "not a Python version"),
        ("  python: [3.10]", "  cuda: runtime@21", 8, "did you mean 'runtime@"),
        ("  python: [3.10]", "  exclude: [{framework: nunpy}]", 8, "did you mean 'numpy'?"),
        ("{cpu: Nehalem}", "{scenario: z}", 10, "did you mean 's'?"),
        ("{cpu: Nehalem}", "{cpu: }", 10, "'cpu' has no value"),
        ("{cpu: Nehalem}", "{jdk: >=17}", 10, "quote a value"),
        ("version: 1", "```yaml", 1, "Markdown fence"),
        ("version: 1", "version:\N{NO-BREAK SPACE}1", 2, "no-break spaces"),
        ("version: 1", "version: 2", 1, "upgrade hwmatrix"),
        ("  cpu:", "\tcpu:", 6, "Indent with spaces"),
    ],
)
def test_a_mistake_in_the_matrix_is_named_with_its_line(tmp_path, old, new, line, words):
    with pytest.raises(InputError) as raised:
        cells(project(tmp_path, matrix=MATRIX.replace(old, new, 1)))
    assert f"matrix.yaml:{line}: " in str(raised.value)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("repro.py", "repr.py", 2, "did you mean 'repro.py'?"),
        ("repro.py", "python repro.py", 2, "as a list"),
        ("repro.py", "../s/repro.py", 2, "inside the scenario's folder"),
        ("run: repro.py\n", "", 1, "'run' is required"),
        ("[numpy]", "[numby]", 1, "did you mean 'numpy'?"),
        ("[numpy]", "[numpy@9]", 1, "has no cell in the matrix"),
        ("lacks", "lack", 4, "did you mean 'lacks'?"),
        ("SIGILL", "SIGIL", 5, "did you mean 'SIGILL'?"),
        ("signal: SIGILL", "reason: none", 4, "needs a signature"),
        ("signal: SIGILL", "kind: segfalt", 5, "did you mean 'segfault'?"),
        ("signal: SIGILL", "output: '('", 5, "not a regular expression"),
        ("known:", "axes: [cpus]\nknown:", 3, "did you mean 'cpu'?"),
        ("known:", "timeout: soon\nknown:", 3, "'timeout'"),
        ("known:", "repeat: 0\nknown:", 3, "'repeat'"),
    ],
)
def test_a_mistake_in_a_scenario_is_named_with_its_line(tmp_path, old, new, line, words):
    with pytest.raises(InputError) as raised:
        cells(project(tmp_path, scenario=SCENARIO.replace(old, new, 1)))
    assert f"scenario.yaml:{line}: " in str(raised.value)
    assert words in str(raised.value)


def test_a_misnamed_scenario_file_is_no_silent_gap(tmp_path):
    write_files(project(tmp_path), {"scenarios/t/scenario.yml": SCENARIO})
    with pytest.raises(InputError, match=r"rename scenario\.yml"):
        cells(tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + MATRIX.encode(),
        MATRIX.replace("\n", "\r\n").encode(),
        MATRIX.encode("utf-16"),
        "---\n" + MATRIX.rstrip(),
        MATRIX.replace("Nehalem", "nehalem").replace("sse4_2", "SSE4.2"),
        MATRIX.replace("-sse4_2", " sse4.2=off"),
        MATRIX.replace("[3.10]", "3.10").replace('["numpy=={version}"]', "numpy=={version}"),
        MATRIX.replace("[Nehalem,", "[&old Nehalem,").replace("cpu: Nehalem", "cpu: *old"),
        MATRIX.replace("  python: [3.10]", "  <<: {python: [3.10], cpu: host}"),
        MATRIX.replace("  python", "  exclude:\n  python"),
        json.dumps(yaml.load(MATRIX, yaml.BaseLoader)),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    clean, theirs = project(tmp_path / "clean"), project(tmp_path / "mon été 2", matrix=saved)
    for profile in (None, "smoke"):
        assert cells(theirs, profile=profile) == cells(clean, profile=profile)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# caf\xe9\n" + MATRIX.encode(), "save it as UTF-8"),
        ("", "is required"),
        ("- a list", "`key: value` pairs"),
        ("a: " + "[" * 40 + "]" * 40, "nested deeper"),
        ("a: &a [*a]", "aliases expanded"),
        ("a: &a {<<: *a}", "aliases expanded"),
        (
            "n0: &n0 [x]\n" + "".join(f"n{n + 1}: &n{n + 1} [*n{n}, *n{n}, *n{n}]\n" for n in range(25)),
            "aliases",
        ),
        ("#" * 300_000, "larger than the limit"),
        (
            MATRIX.replace("[3.10]", str([f"3.{n}" for n in range(600)])).replace(
                "[numpy@2.10]", str([f"numpy@{n}" for n in range(600)])
            ),
            "720,000 cells",
        ),
    ],
    ids=range(9),
)
def test_unreadable_and_unbounded_files_are_refused(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        cells(project(tmp_path, matrix=content))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "cpu=Nehalm"], "did you mean 'Nehalem'?"),
        (["--only", "cups=host"], "did you mean 'cpu'?"),
        (["--scenario", "t"], "did you mean 's'?"),
        (["--profile", "smok"], "matrix.yaml:9: unknown profile 'smok'; did you mean 'smoke'?"),
        (["--profile", "smoke", "--only", "cpu=Has*"], "matrix.yaml:10: the profile 'smoke' has no cell"),
        (["-f", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_bad_input_exits_2_before_anything_is_fetched(tmp_path, arguments, words):
    outcome = hwmatrix(
        "run", *arguments, cwd=project(tmp_path), env={"HWMATRIX_CACHE": str(tmp_path / "cache")}
    )
    assert (outcome.code, words in outcome.stderr) == (2, True), outcome
    assert not (tmp_path / "cache").exists()


TREES = st.recursive(
    st.text(st.characters(codec="utf-8"), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc 01.", max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(TREES)
def test_any_text_survives_a_round_trip(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree.yaml"
    path.write_text(yaml.safe_dump(tree))
    assert Document(path).data == tree


@given(
    st.sampled_from(["matrix", "scenario"]),
    st.integers(0, 200),
    st.integers(0, 4),
    st.text("[]{}:,-*&@ \na1", max_size=3),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(
    tmp_path_factory, which, start, length, inserted
):
    text = {"matrix": MATRIX, "scenario": SCENARIO}[which]
    start %= len(text)
    folder = project(
        tmp_path_factory.getbasetemp() / "damaged",
        **{which: text[:start] + inserted + text[start + length :]},
    )
    try:
        outcome = cells(folder)
    except InputError as error:
        outcome = ".yaml" in str(error)
    assert outcome
