"""What differs on hosts other than Debian: its keys, its mirrors, folders without permissions, and no apt."""

import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from support import CHECKOUT, after_own_mounts, path_without, write_files

from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.errors import CellError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.fetch.debian import unpack_packages
from hwmatrix.layers.store import LayerStore

IN_A_LAYER = """
from pathlib import Path
from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.fetch import debian, unpacking
from hwmatrix.layers.store import LayerStore
with Workspace() as workspace:
    print(LayerStore(workspace, Progress()).layer("test", "it", [], lambda build: {}).files)
"""


def build_layer(folder, expression, through):
    """Build a layer in a cache of its own with this expression, and return the layer's files."""
    command = [*through, sys.executable, "-c", IN_A_LAYER.format(expression)]
    env = {**os.environ, "HWMATRIX_CACHE": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder / done.stdout.strip()


@pytest.mark.engine
def test_debian_is_fetched_on_a_host_whose_keyring_is_out_of_date(tmp_path):
    hide_keys = """
        mount -t tmpfs tmpfs /etc/apt/trusted.gpg.d
        mount -t tmpfs tmpfs /usr/share/keyrings
        : > /usr/share/keyrings/debian-archive-keyring.gpg
    """
    fetch = 'debian.unpack_packages(build, "trixie", HOST_ARCH, ["netbase"], build.files)'
    assert (build_layer(tmp_path, fetch, after_own_mounts(hide_keys)) / "etc" / "services").is_file()


MMDEBSTRAP = """
    #!/bin/bash
    case ${@: -1} in
    *archive.invalid*) mkdir -p "${@: -2:1}/var/cache/apt/archives"; touch "${@: -2:1}/from-archive" ;;
    *) echo "E: $COMPLAINT"; exit 25 ;;
    esac
"""
GONE = "The repository 'http://mirror.invalid/debian bullseye Release' does not have a Release file."


@pytest.mark.parametrize("complaint", [GONE, "Temporary failure resolving"])
def test_a_release_that_has_left_the_mirrors_gets_a_remedy_that_works(complaint, tmp_path, monkeypatch):
    (write_files(tmp_path, {"bin/mmdebstrap": MMDEBSTRAP}) / "bin" / "mmdebstrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.defpath}")
    monkeypatch.setenv("HWMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HWMATRIX_DEBIAN_MIRROR", raising=False)
    monkeypatch.setenv("COMPLAINT", complaint)

    def fetch():
        with Workspace() as workspace:
            return LayerStore(workspace, Progress()).layer(
                "test", "it", [], lambda build: unpack_packages(build, "bullseye", HOST_ARCH, [], build.files)
            )

    with pytest.raises(CellError, match=complaint) as failure:
        fetch()
    assert ("set HWMATRIX_DEBIAN_MIRROR" in str(failure.value)) == (complaint == GONE)
    monkeypatch.setenv("HWMATRIX_DEBIAN_MIRROR", "http://archive.invalid/debian")
    assert (fetch().files / "from-archive").exists()


@pytest.mark.engine
def test_an_image_with_red_hats_modes_is_unpacked_and_removed_without_root(tmp_path):
    folders = {".": 0o555, "usr": 0o555, "etc": 0o000}
    with tarfile.open(tmp_path / "image.tar", "w") as archive:
        for name, mode in (folders | {"etc/shadow": 0o000, "usr/late": 0o555}).items():
            member = tarfile.TarInfo(name)
            member.mode, member.type = mode, tarfile.DIRTYPE if name in folders else tarfile.REGTYPE
            archive.addfile(member)
    as_a_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    unpack = 'unpacking.unpack_root(build, Path("image.tar").resolve(), build.files)'
    use = '(build.files / "etc/shadow").read_bytes(), (build.files / "usr/new").mkdir()'
    files = build_layer(tmp_path, f"[{unpack}, {use}]", as_a_user)
    assert os.access(files / "usr" / "late", os.X_OK)

    (files / "usr").chmod(0)
    remove = f"from hwmatrix.base.files import Path, remove_tree; remove_tree(Path('{files}'))"
    subprocess.run([*as_a_user, sys.executable, "-c", remove], check=True, timeout=120)
    assert not files.exists()


def test_dev_without_apt_names_what_is_missing_and_otherwise_goes_on(tmp_path):
    shutil.copy(CHECKOUT / "dev", tmp_path)
    stubs = {".nox/dev/bin/nox": '#!/bin/sh\necho nox "$@"\n', "own/python3": "#!/bin/sh\n"}
    for name in stubs:
        (write_files(tmp_path, stubs) / name).chmod(0o755)
    bare = path_without(tmp_path / "bin", "apt-get", "bwrap", "docker", "mmdebstrap", "podman")

    def dev():
        env = {"PATH": f"{tmp_path}/own{os.pathsep}{bare}"}
        return subprocess.run(
            [tmp_path / "dev", "matrix"], env=env, capture_output=True, text=True, timeout=60
        )

    refused = dev()
    assert (refused.returncode, refused.stdout) == (3, "")
    assert refused.stderr.splitlines()[1:] == ["  bwrap", "  podman, a Docker daemon or mmdebstrap"]
    (tmp_path / "own" / "podman").symlink_to("python3")
    assert dev().stdout == "nox -s matrix --\n"
