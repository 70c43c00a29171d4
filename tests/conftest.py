import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from support import CHECKOUT, compile_c, hwmatrix, link_cache, shell, write_files, write_project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests marked slow.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_the_caller():
    for name in ("HWMATRIX_ENGINE", "HWMATRIX_RERUN", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def docker_client():
    """A missing engine fails the tests that need it. `-m "not engine"` leaves them out."""
    from hwmatrix.base.docker_client import connect

    with closing(connect()) as client:
        yield client


@pytest.fixture(scope="module")
def own_podman():
    """Yield the variables that give Podman a store of its own, and runc, which takes any control groups."""
    folder = Path(tempfile.mkdtemp(prefix="podman.", dir="/tmp"))  # Podman wants a short path.
    files = {
        "storage.conf": f'[storage]\ndriver="overlay"\ngraphroot="{folder}/store"\nrunroot="{folder}/run"\n',
        "containers.conf": f'[engine]\nruntime="runc"\ntmp_dir="{folder}/tmp"\n',
    }
    write_files(folder, files)
    yield {
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "CONTAINERS_CONF": str(folder / "containers.conf"),
    }
    as_owner = ["podman", "unshare"] if os.getuid() else []
    script = 'umount --quiet "$1/store/overlay"; rm -rf --one-file-system "$1"'
    subprocess.run([*as_owner, "sh", "-c", script, "-", folder], check=False, timeout=120)


@pytest.fixture(scope="session", params=["sandbox", "docker"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def avx_program(tmp_path_factory):
    source = """
        #include <stdio.h>
        int main(void) {
            __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
            puts("AVX ran");
        }
    """
    return compile_c(source, tmp_path_factory.mktemp("programs") / "avx")


@pytest.fixture(scope="session")
def common_layers(tmp_path_factory):
    """Puts the usual layers into the shared cache, for private caches to borrow."""
    axes = {"framework": ["py", "jvm"], "cpu": "Nehalem", "jdk": 8}
    folder = write_project(tmp_path_factory.mktemp("common"), {"s": shell("true", frameworks="*")}, **axes)
    assert hwmatrix("build", "--engine", "sandbox", cwd=folder).code == 0


@pytest.fixture
def cache(common_layers, tmp_path, monkeypatch):
    """A cache with those layers, but no framework and no stored result."""
    own = link_cache(tmp_path / "cache", without="wheels-* jars-*")
    monkeypatch.setenv("HWMATRIX_CACHE", str(own))
    return own


@pytest.fixture
def clone(tmp_path):
    """A fresh clone of the checkout as it stands, even if that is shallow or has uncommitted changes."""
    origin, folder = tmp_path / "origin.git", tmp_path / "hwmatrix"
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    over_checkout = [*git, "--git-dir", origin, "--work-tree", CHECKOUT]
    for command in (
        [*git, "init", "--bare", origin],
        [*over_checkout, "add", "--all"],
        [*over_checkout, "commit", "--message=All"],
        [*git, "clone", origin, folder],
    ):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    return folder


@pytest.fixture(scope="session")
def tiny_root():
    """The members of a small system that really runs: Debian's glibc, a shell and a few programs."""
    from roots import take_from_debian

    return take_from_debian()


@pytest.fixture(scope="session")
def actionlint():
    """The linter of GitHub workflows, from conda-forge."""
    from hwmatrix.base.progress import Progress
    from hwmatrix.base.workspace import Workspace
    from hwmatrix.layers.fetch import conda
    from hwmatrix.layers.store import LayerStore

    with Workspace() as workspace:
        layer = LayerStore(workspace, Progress()).layer(
            "actionlint",
            "actionlint 1.7",
            [],
            lambda build: conda.install(build, ["actionlint=1.7"], build.files, "/opt/actionlint"),
        )
    return layer.files / "bin" / "actionlint"
