"""`image:` and the named systems, against a registry on loopback. Only the slow tests use a daemon."""

import base64
import json
import socket
import subprocess

import pytest
from registries import Registry, behind_a_login
from roots import build_system, plain_project, store, system_layers, tar_bytes
from support import hwmatrix, link_cache, run, write_files

from hwmatrix.base.podman_service import PodmanClient
from hwmatrix.errors import CellError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.fetch import crane
from hwmatrix.layers.fetch.image_names import parse_image_name
from hwmatrix.layers.lock import Lock
from hwmatrix.layers.systems.registry import parse_os
from hwmatrix.layers.systems.roots import system_layer

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def program(common_layers):
    with store() as layers:
        return crane.crane_layer(layers).files / "bin" / "crane"


@pytest.fixture
def with_daemon(program, tiny_root, tmp_path, monkeypatch):
    """A registry, which also serves the short names, and a private cache."""
    monkeypatch.setenv("HWMATRIX_CACHE", str(link_cache(tmp_path / "cache", without="digest-*")))
    monkeypatch.setenv("DOCKER_CONFIG", str(write_files(tmp_path / "docker", {"config.json": "{}"})))
    started = Registry(program, tmp_path / "registry", tiny_root)
    monkeypatch.setenv("HWMATRIX_IMAGE_MIRROR", started.host)
    yield started
    started.stop()


@pytest.fixture
def registry(with_daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    return with_daemon


def outcome_of(project, **options):
    cell = hwmatrix("run", "--engine", "sandbox", cwd=project, **options).cell("s")
    digest = cell["resolved"].get("image", {}).get("sha256")
    return cell["verdict"], cell["output"] or cell["reason"], f"sha256:{digest}"


def test_a_cell_runs_from_a_registry_and_the_lock_holds_its_digest(registry, tmp_path):
    script = (
        'test ! -e /gone && test "$OWN:${PATH##*:}:$NVIDIA_VISIBLE_DEVICES" = "a=b c:/own/bin:" && cat /note'
    )
    project = plain_project(tmp_path / "p", script, os=f"image:{registry.host}/app:1")
    first = registry.push("app:1", {"note": b"one", "gone": b""}, {".wh.gone": b""})
    assert outcome_of(project) == ("pass", "one", first)
    assert hwmatrix("lock", cwd=project).code == 0

    moved = registry.push("app:1", {"note": b"two"})
    elsewhere = {"HWMATRIX_CACHE": str(link_cache(tmp_path / "other"))}
    for layer in (
        *(tmp_path / "other").glob("layers/digest-*"),
        *(tmp_path / "other").glob("layers/system-*"),
    ):
        layer.unlink()
    assert outcome_of(project, env=elsewhere) == ("pass", "one", first)
    assert hwmatrix("lock", "--upgrade", cwd=project).code == 0
    assert (moved in (project / "matrix.lock").read_text(), moved != first) == (True, True)
    registry.stop()
    assert outcome_of(project) == ("pass", "two", moved)


def test_without_a_lock_a_tag_is_followed_for_as_long_as_the_registry_answers(registry, tmp_path):
    layers = []
    for note in (b"one", b"two"):
        registry.push("team/app:1", {"note": note})
        layers.append(build_system("image:team/app:1", tmp_path))
        assert ((layers[-1].files / "note").read_bytes(), layers[-1].doubts) == (note, ())
    registry.stop()
    offline = build_system("image:team/app:1", tmp_path)
    assert layers[0].digest != layers[1].digest == offline.digest
    assert "No registry answers" in offline.doubts[0]
    with pytest.raises(CellError, match=r"is unreachable .*refused.* set HWMATRIX_IMAGE_MIRROR"):
        build_system("ubuntu-24.04", tmp_path)


def test_a_named_system_is_in_no_doubt_without_its_registry(registry, tmp_path):
    registry.push("library/ubuntu:22.04", {"etc/os-release": b'ID=ubuntu\nVERSION_ID="22.04"\n'})
    online = build_system("ubuntu-22.04", tmp_path)
    registry.stop()
    assert build_system("ubuntu-22.04", tmp_path) == online


def test_a_named_system_comes_from_the_mirror_and_must_be_what_it_is_called(registry, tmp_path):
    releases = {"ubuntu:22.04": ("ubuntu", "22.04"), "ubuntu:24.04": ("ubuntu", "22.04")}
    releases |= {"amazonlinux:2023": ("amzn", "2023"), "almalinux:9": ("almalinux", "9.6")}
    for image, (name, version) in releases.items():
        registry.push(
            f"library/{image}", {"etc/os-release": f'ID="{name}"\nVERSION_ID="{version}"\n'.encode()}
        )
    for system in ("ubuntu-22.04", "amazonlinux-2023", "almalinux-9"):
        assert str(build_system(system, tmp_path).manifest.libc) == "glibc 2.41"
    with pytest.raises(CellError, match=r"is not ubuntu-24\.04: its /etc/os-release says ubuntu-22\.04"):
        build_system("ubuntu-24.04", tmp_path)


def test_a_missing_image_and_another_architecture_are_called_that(registry, tmp_path):
    registry.push("team/app:amd")
    registry.push("team/app:arm", {"arm": b""}, platform="linux/arm64")
    parts = [f"--manifest={registry.host}/team/app:{tag}" for tag in ("arm", "amd")]
    registry.crane("index", "append", *parts, "-t", f"{registry.host}/team/app:both")
    registry.crane("index", "append", parts[1], "-t", f"{registry.host}/team/app:one")
    assert not (build_system("image:team/app:both", tmp_path).files / "arm").exists()
    for tag, arch, complaint in (
        ("absent", "x86_64", "was not found"),
        ("arm", "x86_64", "is for linux/arm64, not for x86_64"),
        ("one", "aarch64", "but not for linux/arm64"),
    ):
        with pytest.raises(CellError, match=complaint):
            build_system(f"image:team/app:{tag}", tmp_path, ARCHES[arch])


def test_a_damaged_image_is_refused_and_leaves_no_layer(registry, tmp_path):
    registry.push("team/app:1")
    blob = max((registry.folder / "blobs").glob("*/*"), key=lambda path: path.stat().st_size)
    whole = blob.read_bytes()
    for damage in (
        lambda: blob.write_bytes(whole[:9000]),
        lambda: blob.write_bytes(whole[::-1]),
        blob.unlink,
    ):
        damage()
        with pytest.raises(CellError, match="came damaged or cut off"):
            build_system("image:team/app:1", tmp_path)
    for layer, complaint in (
        (tar_bytes({"big": bytes(range(256)) * 40})[:2048], "part 2 of the image, it is damaged, cut off"),
        ({"../../beside": b""}, "leads out of the root"),
    ):
        registry.push("team/app:1", layer)
        with pytest.raises(CellError, match=complaint):
            build_system("image:team/app:1", tmp_path)
    assert (system_layers(tmp_path / "cache"), list((tmp_path / "cache" / "runs").iterdir())) == ([], [])


def test_the_users_login_is_used_and_a_refusal_is_never_answered_from_the_cache(
    registry, tmp_path, monkeypatch
):
    registry.push("app:1")
    with behind_a_login(registry, {"me:right": 200, "me:limited": 403}) as host:

        def pull_with(login):
            auths = {host: {"auth": base64.b64encode(login).decode()}}
            write_files(tmp_path, {"docker/config.json": json.dumps({"auths": auths})})
            return build_system(f"image:{host}/app:1", tmp_path)

        assert pull_with(b"me:right").manifest.env["OWN"] == "a=b c"
        for login, status in ((b"me:expired", "401 Unauthorized"), (b"me:limited", "403 Forbidden")):
            with pytest.raises(CellError, match=f"refused .* with {status}; log in"):
                pull_with(login)

        pull_with(b"me:right")
        as_podman_has_it = write_files(
            tmp_path, {"run/containers/auth.json": tmp_path / "docker/config.json"}
        )
        (tmp_path / "docker/config.json").unlink()
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(as_podman_has_it / "run"))
        assert build_system(f"image:{host}/app:1", tmp_path).doubts == ()


def test_a_registry_that_never_answers_is_given_up(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(crane, "ANSWER_TIMEOUT", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(CellError, match="no answer within"):
        build_system(f"image:127.0.0.1:{silent.getsockname()[1]}/app", tmp_path)


def test_the_mirror_serves_only_short_names_and_takes_no_password(monkeypatch):
    monkeypatch.setenv("HWMATRIX_IMAGE_MIRROR", " https://mirror.invalid/hub/ ")
    names = ("alpine", "team/app:1", "localhost/app", "own.invalid:5000/app:1")
    assert [parse_image_name(name).address().repository for name in names] == [
        *("mirror.invalid/hub/library/alpine", "mirror.invalid/hub/team/app"),
        *("localhost/app", "own.invalid:5000/app"),
    ]
    for setting in ("me:secret@mirror.invalid", "mirror"):
        monkeypatch.setenv("HWMATRIX_IMAGE_MIRROR", setting)
        with pytest.raises(CellError, match="must be like") as refusal:
            parse_image_name("alpine").address()
        assert "secret" not in str(refusal.value)


@pytest.mark.slow
def test_a_pulled_image_runs_on_docker_and_podman(with_daemon, own_podman, tmp_path):
    digest = with_daemon.push("team/app:1", {"note": b"one"})
    project = plain_project(tmp_path / "p", "cat /note; echo $OWN", os="image:team/app:1")
    for engine in ("docker", "podman"):
        cell = run(project, engine, env=own_podman).cell("s")
        assert (cell["verdict"], cell["output"]) == ("pass", "onea=b c\n"), cell
        assert digest.endswith(cell["resolved"]["image"]["sha256"])


@pytest.mark.slow
def test_an_own_build_in_the_daemon_is_tested_and_never_locked(
    with_daemon, docker_client, tiny_root, tmp_path
):
    def build(note):
        data = tar_bytes(tiny_root | {"note": note})
        docker_client.api.import_image_from_data(data, repository="team/own", tag="1")

    with_daemon.push("team/own:1", {"note": b"published"})
    project = plain_project(tmp_path / "p", "cat /note", os="image:team/own:1")
    assert hwmatrix("lock", cwd=project).code == 0
    build(b"one")
    try:
        verdict, reason, _ = outcome_of(project)
        assert (verdict, "is not what the lock file holds" in reason) == ("error", True)
        assert "so it is not locked" in hwmatrix("lock", "--upgrade", cwd=project).stdout
        assert outcome_of(project)[:2] == ("pass", "one")
        build(b"two")
        assert outcome_of(project)[:2] == ("pass", "two")
    finally:
        docker_client.images.remove("team/own:1")


@pytest.mark.slow
def test_a_copy_that_podman_pulled_is_locked_by_its_digest(with_daemon, own_podman, tmp_path, monkeypatch):
    for name, value in own_podman.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("hwmatrix.layers.fetch.image_export._connect", PodmanClient)
    image, pulled = f"{with_daemon.host}/app:1", with_daemon.push("app:1", {"note": b"one"})
    subprocess.run(["podman", "pull", "--quiet", "--tls-verify=false", image], check=True, timeout=300)
    moved = with_daemon.push("app:1", {"note": b"two"})

    def lock_and_read(lock, upgrade=False):
        with store() as layers:
            layers.lock, layers.is_locking, layers.upgrade = lock, True, upgrade
            layer = system_layer(layers, parse_os(f"image:{image}"), ARCHES["x86_64"], tmp_path)
        (entry,) = layers.resolved.layers.values()
        return layers.resolved, (*entry.pins.values(), (layer.files / "note").read_bytes())

    assert lock_and_read(Lock())[1] == (pulled, b"one")
    upgraded, seen = lock_and_read(Lock(), upgrade=True)
    assert seen == lock_and_read(upgraded)[1] == (moved, b"two")
