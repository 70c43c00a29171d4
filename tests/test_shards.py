import json
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import call, call_on, make_results, name, save, small_project
from support import CHECKOUT, run

from hwmatrix.config.project import load_project
from hwmatrix.plan.planner import select_cells
from hwmatrix.plan.shards import shard_names, take_shard
from hwmatrix.results import Selection


@pytest.fixture(scope="module")
def whole():
    return select_cells(load_project(CHECKOUT / "matrix.yaml"), Selection())


@settings(max_examples=40)
@given(seed=st.integers(0, 1000), size=st.integers(1, 60), total=st.integers(1, 12))
def test_shards_are_disjoint_complete_even_and_keep_frameworks_together(whole, seed, size, total):
    cells = random.Random(seed).sample(whole, size)
    shards = [take_shard(cells, f"{index}/{total}") for index in range(1, total + 1)]

    assert Counter(cell.id for shard in shards for cell in shard) == Counter(cell.id for cell in cells)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    fetched = sum(len({cell.axes["framework"] for cell in shard}) for shard in shards)
    assert fetched <= len({cell.axes["framework"] for cell in cells}) + total - 1


@settings(max_examples=60)
@given(durations=st.lists(st.integers(1, 10_000), min_size=1, max_size=60), total=st.integers(1, 12))
def test_balanced_shards_are_disjoint_complete_and_within_a_cell_of_their_share(whole, durations, total):
    cells = random.Random(total).sample(whole, len(durations))
    shards = [take_shard(cells, f"{index}/{total}", durations) for index in range(1, total + 1)]

    assert Counter(cell.id for shard in shards for cell in shard) == Counter(cell.id for cell in cells)
    assert sum(map(bool, shards)) == min(total, len(cells))
    by_id = {cell.id: duration for cell, duration in zip(cells, durations, strict=True)}
    for loads in ([by_id[cell.id] for cell in shard] for shard in shards if shard):
        assert sum(loads) - min(loads) <= sum(durations) / total


def test_a_long_cell_gets_a_shard_of_its_own(tmp_path):
    earlier = make_results(small_project(tmp_path), {name("Nehalem"): {"seconds": 60}})
    del earlier["cells"][-1]  # A cell that is new since then.
    save(tmp_path / "earlier" / "results.json", earlier)
    shards = [
        call(tmp_path, "plan", "--shard", f"{n}/2", "--durations", "earlier").stdout.split() for n in (1, 2)
    ]
    assert (shards[0], len(shards[1])) == ([name("Nehalem")], 5)

    (tmp_path / "empty").mkdir()
    assert len(call(tmp_path, "plan", "--shard", "1/2", "--durations", "empty").stdout.split()) == 3
    assert call(tmp_path, "plan", "--shard", "1/2", "--durations", "absent.json").code == 2


def test_merging_notices_shards_that_were_balanced_differently(tmp_path):
    parts = [make_results(small_project(tmp_path), shard=f"{n}/2") | {"durations_hash": "a"} for n in (1, 2)]
    assert call_on(tmp_path, "report", parts).code == 0
    parts[1]["durations_hash"] = None
    for command in ("report", "signoff"):
        outcome = call_on(tmp_path, command, parts)
        assert outcome.code != 0
        assert "split the plan differently" in outcome.stdout


@pytest.mark.engine
def test_a_shard_records_the_durations_that_it_was_given(tmp_path):
    save(tmp_path / "earlier.json", make_results(small_project(tmp_path, cpu="host", python="3.11")))
    outcome = run(tmp_path, "sandbox", "--shard", "1/1", "--durations", "earlier.json")
    assert len(outcome.results["durations_hash"]) == 64


def test_a_shard_is_the_same_everywhere(tmp_path):
    listed = call(small_project(tmp_path), "plan", "--shard", "2/3").stdout
    assert listed.split() == ["load__py__Nehalem__py3.11", "load__py__Haswell__py3.11"]


@pytest.mark.parametrize("shard", ["0/3", "4/3", "1/0", "3", "a/b", "", "1/" + "9" * 5000])
def test_a_bad_shard_is_refused(tmp_path, shard):
    outcome = call(small_project(tmp_path), "plan", "--shard", shard)
    assert outcome.code == 2
    assert "I/N" in outcome.stderr


def test_plan_names_the_shards_for_a_job_matrix(tmp_path):
    assert json.loads(call(small_project(tmp_path), "plan", "--shards-of", "4").stdout) == ["1/2", "2/2"]
    assert shard_names(100_000, 1)[-1] == "256/256"
