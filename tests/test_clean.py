"""What `hwmatrix clean` takes out of the cache."""

import pytest

from hwmatrix.commands.clean import clean_cache
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.node.client import cache_of
from hwmatrix.runtimes.package import uncached_build


@pytest.mark.parametrize("kind", ["python", "own-python", "own-jdk"])
def test_a_layer_is_freed_and_a_folder_of_the_users_stays(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HWMATRIX_CACHE", str(tmp_path))
    with own_store() as layers:
        layers.layer(kind, "a layer", [], lambda build: None)
    (tmp_path / "layers" / "my-notes").mkdir()

    (freed,) = clean_cache(["layers"], dry_run=False)

    assert freed.items == 1
    assert [path.name for path in (tmp_path / "layers").iterdir()] == ["my-notes"]


def test_the_downloads_of_npm_are_freed(tmp_path, monkeypatch):
    monkeypatch.setenv("HWMATRIX_CACHE", str(tmp_path))
    with own_store() as layers:
        downloads = cache_of(uncached_build(layers))
    downloads.mkdir(parents=True)

    clean_cache(["downloads"], dry_run=False)

    assert not downloads.exists()
