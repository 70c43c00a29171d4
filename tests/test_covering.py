"""--strength."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st
from support import planned, shell, write_project

CPUS = ["qemu64", "core2duo", "Penryn", "Nehalem", "Westmere", "SandyBridge", "IvyBridge", "Haswell"]
CUDAS = ["none", "driver", "runtime@12", "simulated"]
JVM = shell("true", frameworks="jvm")


def combinations(cells, strength):
    return {each for cell in cells for each in itertools.combinations(cell.axes.items(), strength)}


def test_pairs_of_768_cells_fit_in_52(tmp_path):
    frameworks = [f"jvm@{n}" for n in range(6)]
    write_project(tmp_path, {"s": JVM}, cpu=CPUS, cuda=CUDAS, framework=frameworks, jdk=[8, 11, 17, 21])
    whole, pairwise = planned(tmp_path), planned(tmp_path, strength=2)
    assert (len(whole), len(pairwise) <= 52) == (768, True)
    assert combinations(pairwise, 2) == combinations(whole, 2)
    assert [cell.id for cell in planned(tmp_path, strength=2)] == [cell.id for cell in pairwise]


EXCLUSIONS = st.fixed_dictionaries({"cpu": st.sampled_from(CPUS[:4]), "jdk": st.sampled_from([8, 11, 21])})


@settings(max_examples=15)
@given(st.integers(1, 4), st.lists(EXCLUSIONS, max_size=4), EXCLUSIONS)
def test_it_covers_what_is_left_and_keeps_a_known_failure_with_a_control(
    tmp_path_factory, strength, exclude, when
):
    scenario = JVM | {"known": [{"when": when | {"cuda": "driver"}, "exit_code": 1}]}
    axes = {"framework": "jvm", "cpu": CPUS[:4], "cuda": CUDAS[:3], "jdk": [8, 11, 21], "exclude": exclude}
    folder = write_project(tmp_path_factory.getbasetemp() / "covering", {"s": scenario}, **axes)
    whole, fewer = planned(folder), planned(folder, strength=strength)
    assert {cell.id for cell in fewer} <= {cell.id for cell in whole}
    assert combinations(fewer, strength) == combinations(whole, strength)
    if when not in exclude:
        (failing,) = (cell for cell in fewer if cell.known_failures)
        assert any(len(cell.axes.items() - failing.axes.items()) == 1 for cell in fewer)
