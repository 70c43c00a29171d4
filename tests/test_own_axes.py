"""The user's own axes work as the built-in ones do, in the cells that mention them."""

import itertools
import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from reporting import call, call_on, make_results
from support import hwmatrix, make_wheel, planned, python, shell, write_files, write_project

from hwmatrix.axes.own import fill_placeholders
from hwmatrix.config.project import load_project
from hwmatrix.schemas import json_schema

SIMD = shell("true", env={"MYLIB_SIMD": "{simd}"})
BASE = "py__host__py3.11"


def project(folder, scenarios, axes=("simd",), **keys):
    write_project(folder, scenarios, **{"simd": ["0", "1"]} | keys)
    matrix = yaml.safe_load((folder / "matrix.yaml").read_text())
    return write_files(folder, {"matrix.yaml": {"axes": list(axes), **matrix}})


def ids(folder, **selection):
    return [cell.id for cell in planned(folder, **selection)]


def test_an_axis_multiplies_only_the_cells_that_mention_it(tmp_path):
    scenarios = {"a": SIMD, "b": shell("echo ${simd} {other}"), "c": shell("true", frameworks="lib")}
    frameworks = {"py": {"pip": []}, "lib": {"pip": "numpy=={numpy}"}}
    axes = {"framework": ["py", "lib"], "numpy": ["1.26.4", "2.3.5"]}
    project(tmp_path, scenarios, ["numpy", "simd"], frameworks=frameworks, **axes)
    assert ids(tmp_path) == [
        *(f"a__{BASE}__simd-0", f"a__{BASE}__simd-1", f"b__{BASE}"),
        *("c__lib__host__py3.11__numpy-1.26.4", "c__lib__host__py3.11__numpy-2.3.5"),
    ]
    assert [cell.axes["numpy"] for cell in planned(tmp_path, only=("numpy=>=2",), scenarios=("c",))] == [
        "2.3.5"
    ]


def test_selectors_include_exclude_and_known_entries(tmp_path):
    scenarios = {"a": SIMD | {"known": {"when": {"simd": 1}, "exit_code": 1}}, "one": SIMD | {"axes": "cpu"}}
    keys = {"exclude": {"simd": 0, "cpu": "host"}, "include": {"simd": "x", "cpu": "host"}}
    project(tmp_path, scenarios, cpu=["host", "Nehalem"], profiles={"off": {"only": {"simd": 0}}}, **keys)
    cells = planned(tmp_path, scenarios=("a",))
    assert [(cell.axes["cpu"], cell.axes["simd"], bool(cell.known_failures)) for cell in cells] == [
        *(("host", "1", True), ("Nehalem", "0", False), ("Nehalem", "1", True), ("host", "x", False))
    ]
    assert [cell.scenario.spec.env["MYLIB_SIMD"] for cell in cells] == ["1", "0", "1", "x"]
    assert {cell.axes["simd"] for cell in planned(tmp_path, scenarios=("one",))} == {"0"}
    assert {cell.axes["simd"] for cell in planned(tmp_path, profile="off")} == {"0"}
    assert "no cell matches" in call(tmp_path, "plan", "--only", "simd=2").stderr


def test_a_pairwise_plan_has_every_pair(tmp_path):
    values = {"cpu": ["host", "Nehalem", "Haswell"], "simd": ["0", "1", "2"], "copy": ["a", "b", "c"]}
    project(tmp_path, {"s": shell("echo {simd} {copy}")}, ["simd", "copy"], **values)
    cells = planned(tmp_path, strength=2)
    assert len(cells) < 14
    for a, b in itertools.combinations(values, 2):
        assert len({(cell.axes[a], cell.axes[b]) for cell in cells}) == 9


def test_odd_values_get_safe_and_distinct_ids(tmp_path):
    values = ["", "a b", "a-b", "../x", "a__b", "$(x)", "[1]"]
    project(tmp_path, {"s": SIMD}, simd=values)
    assert len(set(ids(tmp_path))) == len(values)
    assert not set("".join(ids(tmp_path))) & set(" /$([")
    assert [cell.axes["simd"] for cell in planned(tmp_path, only=("simd=",))] == [""]


@given(st.text("{}$ab"), st.text("{}b$\\"))
def test_only_declared_names_are_replaced_and_only_once(text, value):
    kept = text.replace("${a}", "\0")
    assert fill_placeholders(text, {"a": value}) == kept.replace("{a}", value).replace("\0", "${a}")


@pytest.mark.parametrize(
    ("axes", "keys", "line", "words"),
    [
        (["simd", "cpu"], {}, 3, "clashes with the built-in axis 'cpu'"),
        (["Python"], {}, 2, "clashes with the built-in axis 'python'"),
        *(([name], {}, 2, "has a built-in meaning") for name in ("version", "scenario", "include")),
        (["a b"], {}, 2, "cannot name an axis"),
        (["simd", "simd"], {}, 3, "declared twice"),
        (["simd", "threads"], {}, 3, "has no values"),
        ([], {}, 11, "unknown key 'simd'"),
        (["simd"], {"simd": ["0", "{simd}"]}, 14, "is not replaced within a value"),
        (
            ["simd"],
            {"simd": ["1", "x y"], "frameworks": {"py": {"pip": "a=={simd}"}}},
            12,
            "with simd=x y, 'a==",
        ),
        (["simd"], {"frameworks": {"py": {"pip": "a=={smid}"}}}, 6, "{simd}"),
    ],
)
def test_a_mistake_is_refused_with_its_place(tmp_path, axes, keys, line, words):
    outcome = call(project(tmp_path, {"s": shell("true")}, axes, **keys), "plan")
    assert outcome.code == 2
    assert outcome.stderr.startswith(f"matrix.yaml:{line}: "), outcome
    assert words in outcome.stderr


def test_projects_in_one_process_keep_their_axes_apart(tmp_path):
    first = load_project(project(tmp_path / "a", {"s": SIMD}) / "matrix.yaml")
    write_project(tmp_path / "b", {"s": SIMD})
    assert [cell.scenario.spec.env for cell in planned(tmp_path / "b")] == [{"MYLIB_SIMD": "{simd}"}]
    assert "unknown axis" in call(tmp_path / "b", "plan", "--only", "simd=0").stderr
    assert first.scenarios["s"].own_axes == ("simd",)


def test_each_reproducer_that_a_value_names_must_exist(tmp_path):
    project(tmp_path, {"s": {"run": "on{simd}.py", "files": {"on0.py": ""}}})
    assert "on1.py" in call(tmp_path, "plan").stderr


def test_the_schema_takes_declared_axes_and_still_finds_typos(tmp_path):
    matrix = yaml.safe_load((project(tmp_path, {"s": SIMD}, exclude={"simd": 0}) / "matrix.yaml").read_text())
    jsonschema.validate(matrix, json_schema("matrix"))
    del matrix["axes"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(matrix, json_schema("matrix"))


def test_blame_waivers_and_the_support_table(tmp_path):
    project(tmp_path, {"s": SIMD, "plain": shell("true")}, python=["3.11", "3.12"])
    results = make_results(tmp_path, {name: "fail" for name in ids(tmp_path) if name.endswith("simd-1")})
    assert "simd 1" in call_on(tmp_path, "report", [results]).stdout

    for value, code in ((0, 1), (1, 0)):
        waiver = {"when": {"simd": value}, "reason": "r", "owner": "o", "expires": "2999-01-01"}
        write_files(tmp_path, {"waivers.yaml": {"waivers": [waiver]}})
        assert call_on(tmp_path, "signoff", [results], "--waivers", "waivers.yaml").code == code
    (support,) = json.loads((tmp_path / "reports" / "signoff.json").read_bytes())["support"]
    assert "not with simd 1" in support["summary"]
    assert [each["simd"] for each in support["combinations"]] == [["0"]]


@pytest.mark.engine
def test_each_cell_gets_its_own_value_and_its_own_layer(tmp_path):
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "dist" / version, "mylib", {"mylib.py": f"V = '{version}'"}, version)
    code = "import mylib, os; print('got', mylib.V, os.environ['X'])"
    scenarios = {"s": python(code, env={"X": "{simd}"})}
    frameworks = {"py": {"pip": "dist/{build}/*.whl"}}
    project(tmp_path, scenarios, ["build", "simd"], frameworks=frameworks, build=["1.0", "2.0"], simd="a; $b")
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
    assert outcome.code == 0, outcome
    assert [cell["output"].strip() for cell in outcome.cells] == ["got 1.0 a; $b", "got 2.0 a; $b"]
    assert len({cell["resolved"]["mylib"]["layer"] for cell in outcome.cells}) == 2
    assert len(outcome.results["local_files"]) == 2
    assert hwmatrix("report", "reports", "--out", "merged", cwd=tmp_path).code == 0
