import json
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import call, small_project
from support import CHECKOUT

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
