"""Expanding a matrix, and the selector language."""

import itertools
import json
import re
import shlex
from dataclasses import FrozenInstanceError

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import hwmatrix, planned, shell, write_project

from hwmatrix.axes.cuda import STATES
from hwmatrix.config.known_axes import known_axes
from hwmatrix.config.selector import Selector
from hwmatrix.errors import InputError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.systems.registry import SYSTEMS
from hwmatrix.plan.cell import slug
from hwmatrix.plan.machine import parse_machine
from hwmatrix.quirks.registry import QUIRKS
from hwmatrix.runtimes.registry import RUNTIMES

ANY = shell("true", frameworks="*")


def ids(folder, **selection):
    return [cell.id for cell in planned(folder, **selection)]


CELL = {
    "scenario": "avx-less",
    "framework": "tf@0.3.2",
    "cpu": "SandyBridge",
    "cuda": "driver+runtime@12",
    "jdk": "17",
    "os": "debian-12",
}


@pytest.mark.parametrize(
    ("axis", "true", "false"),
    [
        ("cpu", "sandybridge", "Haswell"),
        ("cpu", ["Nehalem", "SandyBridge"], ["Nehalem", "Haswell,-avx2"]),
        ("cpu", "*bridge", "cortex-*"),
        ("cpu", {"has": "avx"}, {"has": ["avx", "avx2"]}),
        ("cpu", {"lacks": ["avx", "avx2"]}, {"lacks": "sse4.2"}),
        ("cpu", {"has": "avx", "lacks": "fma"}, {"has": "fma", "lacks": "avx2"}),
        ("framework", "tf", "t"),
        ("framework", "tf@<0.4", "tf@>=0.3.10"),
        ("framework", "tf@>=0.3,<0.4", "other@<0.4"),
        ("framework", "t*@0.3.*", "tf@0.3"),
        ("framework", {"lacks": "other"}, {"has": "other"}),
        ("jdk", ">=9", "<9"),
        ("jdk", "17", "11"),
        ("cuda", {"has": "runtime"}, {"has": "device"}),
        ("cuda", "driver+runtime", "driver"),
        ("cuda", "driver+runtime@>=12", "runtime@12"),
        ("os", "<13", "debian-13"),
        ("scenario", "avx-*", "avx"),
    ],
)
def test_conditions(axis, true, false):
    assert Selector.model_validate({axis: true}).matches(CELL)
    assert not Selector.model_validate({axis: false}).matches(CELL)


def test_an_axis_that_does_not_apply_is_ignored_by_only_and_false_elsewhere():
    selector = Selector.model_validate({"python": "3.11", "jdk": "17"})
    assert (selector.admits(CELL), selector.matches(CELL)) == (True, False)


@given(*[st.tuples(st.integers(0, 12), st.integers(0, 12))] * 3)
def test_a_version_range_orders_by_number(low, version, high):
    condition = "tf@>={}.{},<{}.{}".format(*low, *high)
    cell = {"framework": "tf@{}.{}".format(*version)}
    assert Selector.model_validate({"framework": condition}).matches(cell) == (low <= version < high)


def test_runtimes_do_not_multiply_each_other_and_axes_have_defaults(tmp_path):
    write_project(tmp_path, {"s": ANY}, framework=["py", "jvm"], jdk=[8, 21], python=["3.11", "3.12"])
    listed = json.loads(hwmatrix("plan", "--json", cwd=tmp_path).stdout)
    assert [cell["id"] for cell in listed["cells"]] == [
        *("s__py__host__py3.11", "s__py__host__py3.12", "s__jvm__host__jdk8", "s__jvm__host__jdk21")
    ]
    axes = {"framework": "py", "cpu": "host", "cuda": "none", "python": "3.11", "os": "debian-13"}
    assert listed["cells"][0] == {"id": "s__py__host__py3.11", "scenario": "s", "axes": axes}


def test_include_comes_after_exclude_and_adds_no_duplicate(tmp_path):
    include = [{"cpu": "Penryn", "framework": "py@2"}, {"cpu": ["Nehalem", "host"]}]
    write_project(
        tmp_path, {"s": ANY}, cpu=["host", "Nehalem"], exclude=[{"cpu": "Nehalem"}], include=include
    )
    assert ids(tmp_path) == ["s__py__host__py3.11", "s__py__Nehalem__py3.11", "s__py@2__Penryn__py3.11"]


def test_an_unvaried_axis_collapses_last_and_for_each_framework_version(tmp_path):
    axes = {"framework": ["jvm@1", "jvm@2"], "jdk": [8, 11, 21], "exclude": {"framework": "jvm@2", "jdk": 8}}
    write_project(tmp_path, {"s": ANY | {"axes": []}}, **axes)
    assert ids(tmp_path) == ["s__jvm@1__host__jdk8", "s__jvm@2__host__jdk11"]
    assert ids(tmp_path, only=["jdk=>=12"]) == ["s__jvm@1__host__jdk21", "s__jvm@2__host__jdk21"]
    assert ids(tmp_path, cells=["s__jvm@2__host__jdk21"]) == ["s__jvm@2__host__jdk21"]


def test_profiles_and_flags(tmp_path):
    profiles = {"default": {"exclude": {"cpu": "Penryn"}}, "all": None}
    write_project(
        tmp_path,
        {"s": ANY},
        profiles=profiles,
        cpu=["Penryn", "Haswell", "Haswell,-avx2"],
        python=["3.11", "3.12"],
    )

    def chosen(*only, profile=None):
        return [f"{c.axes['cpu']} {c.axes['python']}" for c in planned(tmp_path, only=only, profile=profile)]

    assert (len(chosen()), len(chosen(profile="all"))) == (4, 6)
    assert chosen("cpu=Haswell,-avx2", "cpu=Haswell", "python=3.12") == ["Haswell 3.12", "Haswell,-avx2 3.12"]
    assert chosen("cpu={lacks: avx2}", "python=[3.11]", profile="all") == [
        "Penryn 3.11",
        "Haswell,-avx2 3.11",
    ]


VALUES = {
    "framework": ["jvm@1", "jvm@2"],
    "cpu": ["host", "Nehalem", "Haswell,-avx2"],
    "cuda": ["none", "driver"],
    "jdk": ["8", "21"],
}
SUBSETS = {
    axis: st.lists(st.sampled_from(values), min_size=1, unique=True) for axis, values in VALUES.items()
}
SELECTORS = st.fixed_dictionaries({}, optional=SUBSETS).filter(bool)


@settings(max_examples=60)
@given(st.fixed_dictionaries(SUBSETS), st.lists(SELECTORS, max_size=2), SELECTORS)
def test_the_plan_is_the_product_less_exclude_within_only(tmp_path_factory, axes, exclude, only):
    def matches(selector, cell):
        return all(cell[axis] in values for axis, values in selector.items())

    product = [dict(zip(VALUES, values, strict=True)) for values in itertools.product(*map(axes.get, VALUES))]
    expected = [
        cell for cell in product if matches(only, cell) and not any(matches(s, cell) for s in exclude)
    ]
    folder = tmp_path_factory.getbasetemp()
    write_project(folder / "small", {"s": ANY | {"only": only}}, **axes, exclude=exclude)
    if not expected:
        with pytest.raises(InputError, match="no cell"):
            planned(folder / "small")
        return
    cells = planned(folder / "small")
    assert [{axis: cell.axes[axis] for axis in VALUES} for cell in cells] == expected

    grown = planned(
        write_project(folder / "grown", {"a": ANY, "s": ANY}, **VALUES, os=["debian-12", "debian-13"])
    )
    by_id = {cell.id: cell.axes for cell in grown}
    assert len(by_id) == len(grown)
    assert all(by_id[cell.id] == cell.axes for cell in cells)


CPUS = st.one_of(
    st.sampled_from(["host", *(name for arch in ARCHES.values() for name in arch.model_names())]),
    st.builds(
        lambda model, switches: ",".join([model, *(sign + feature for feature, sign in switches.items())]),
        st.sampled_from(["Nehalem", "haswell", "x86-64-v1", "x86-64-v4", "Skylake-Server"]),
        st.dictionaries(st.sampled_from(["avx", "avx2", "aes", "sse4.1", "avx512f"]), st.sampled_from("+-")),
    ),
)
MACHINES = st.fixed_dictionaries(
    {
        "cpu": CPUS,
        "cuda": st.sampled_from(list(STATES)),
        "jdk": st.sampled_from(["8", "21", "system"]),
        "os": st.sampled_from([*SYSTEMS, "image:a/b:1", "rootfs: my root", "dockerfile:Dockerfile"]),
    },
    optional={"quirk": st.sampled_from(list(QUIRKS))},
)


@settings(max_examples=300)
@given(MACHINES)
def test_a_machine_spells_its_values_just_as_the_matrix_does(written):
    """Otherwise a cell's id would change, or a selector would miss it."""
    values = {name: axis.canonical(written[name]) for name, axis in known_axes().items() if name in written}
    machine = parse_machine(RUNTIMES["jdk"], values)
    assert list(machine.axes.items()) == list(values.items())
    with pytest.raises(FrozenInstanceError):
        machine.cpu = None


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_name_gives_a_safe_and_distinct_part_of_an_id(one, other):
    assert shlex.quote(slug(one)) == slug(one)
    assert not re.search(r"/|__|^[-_]|_$", slug(one))
    assert (slug(one) == slug(other)) == (one == other)
