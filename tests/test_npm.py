"""The `npm` key of a recipe, with the real client and a registry on this host."""

import base64
import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_support import javascript, make_addon, make_tarball
from support import hwmatrix, link_cache, planned, run, shell, write_files, write_project

from hwmatrix.errors import InputError
from hwmatrix.runtimes.node.tree import lock_with, versions_by_place


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def node_layers(tmp_path_factory):
    """Put Node.js into the shared cache, which each test's own cache then borrows from."""
    assert only_cell(project(tmp_path_factory.mktemp("node"), "is-number@7.0.0"))["verdict"] == "pass"


@pytest.fixture
def publish(node_layers, tmp_path, monkeypatch, cache):
    """Serve a registry, and give the function that puts a package into it and returns its tarball."""
    folder = tmp_path / "registry"
    folder.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder))
    address, releases = f"http://127.0.0.1:{server.server_port}", {}
    monkeypatch.setenv("npm_config_registry", address)
    monkeypatch.setenv("npm_config_noproxy", "127.0.0.1")

    def put(name, files=None, version="1.0.0", **fields):
        tarball = make_tarball(folder, name, files or {}, version, **fields)
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()}"
        dist = {"tarball": f"{address}/{tarball.name}", "integrity": integrity}
        releases.setdefault(name, {})[version] = {"name": name, "version": version, **fields, "dist": dist}
        listing = {"name": name, "versions": releases[name], "dist-tags": {"latest": version}}
        (folder / name).write_text(json.dumps(listing))
        return tarball

    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield put
    server.shutdown()
    server.server_close()


def project(folder, entries, scenario=None, recipe=None, **axes):
    """The framework is named for the test's folder, so that no layer of an earlier run is found."""
    name = f"f{hashlib.sha256(str(folder).encode()).hexdigest()[:8]}"
    scenarios = {"s": (scenario or shell("true")) | {"frameworks": [name]}}
    frameworks = {name: {"npm": entries, **(recipe or {})}}
    return write_project(folder / "project", scenarios, frameworks, framework=name, **axes)


def only_cell(folder, **options):
    (cell,) = run(folder, "sandbox", **options).cells
    return cell


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.mark.engine
def test_the_cell_gets_its_platforms_package_and_scripts_run_only_in_a_container(tmp_path, publish):
    flavours = {"x64-gnu": ("x64", "glibc"), "x64-musl": ("x64", "musl"), "arm64-gnu": ("arm64", "glibc")}
    for flavour, (cpu, libc) in flavours.items():
        publish(f"tool-{flavour}", os=["linux"], cpu=[cpu], libc=[libc])
    publish("tool-future", engines={"node": ">=23"})
    script = f"touch {tmp_path}/ran; echo $(node -p process.version) $(cat /proc/sys/kernel/hostname) > made"
    tarball = publish(
        "tool",
        {"cli": "#!/bin/sh\ncat /opt/framework/node_modules/tool/made\n"},
        bin={"tool": "cli"},
        scripts={"postinstall": script},
        optionalDependencies={f"tool-{flavour}": "1.0.0" for flavour in (*flavours, "future")},
    )
    cell = only_cell(project(tmp_path, "tool@^1", shell("tool")))
    assert (cell["verdict"], cell["output"].split(".")[0]) == ("pass", "v22"), cell
    assert [name for name in cell["resolved"] if "tool" in name] == ["tool", "tool-x64-gnu"]
    assert cell["resolved"]["tool"]["sha256"] == sha256(tarball)
    assert not (tmp_path / "ran").exists()


@pytest.mark.engine
def test_the_lock_holds_the_whole_tree(tmp_path, publish, cache):
    old = publish("leaf", {"index.js": "module.exports = 'old'"})
    publish("leaf", version="2.0.0")
    publish("tool", {"index.js": "console.log(require('leaf'))"}, dependencies={"leaf": "^1"})
    folder = project(tmp_path, ["tool", "leaf@2"], javascript("require('tool')"))
    assert hwmatrix("lock", cwd=folder).code == 0
    lock = (folder / "matrix.lock").read_text()
    assert (sha256(old) in lock, "127.0.0.1" in lock) == (True, False)

    publish("leaf", {"index.js": "module.exports = 'new'"}, version="1.1.0")
    env = {"HWMATRIX_CACHE": str(link_cache(tmp_path / "second", without="npm-*"))}
    assert only_cell(folder, env=env)["output"] == "old\n"
    publish("leaf", {"index.js": "module.exports = 'published again'"})
    cell = only_cell(folder, env={"HWMATRIX_CACHE": str(link_cache(tmp_path / "third", without="npm-*"))})
    assert (cell["verdict"], "lock" in cell["reason"]) == ("error", True), cell


@pytest.mark.engine
def test_a_missing_optional_package_is_never_stored_as_a_success(tmp_path, publish):
    publish("tool", optionalDependencies={"tool-linux-x64": "1.0.0"})
    folder = project(tmp_path, "tool")
    assert "does not have: tool-linux-x64@1.0.0" in str(run(folder, "sandbox"))

    tarball = publish("tool-linux-x64", {"note": str(tmp_path)})
    aside = tarball.rename(tmp_path / "aside")
    cell = only_cell(folder)
    assert (cell["verdict"], "did not install tool-linux-x64" in cell["reason"]) == ("error", True), cell
    aside.rename(tarball)
    assert "tool-linux-x64" in only_cell(folder)["resolved"]


@pytest.mark.engine
def test_own_tarballs_are_artifacts_whose_addons_are_traced(tmp_path, publish):
    addon = make_addon(tmp_path)
    folder = project(tmp_path, "dist/*.tgz", javascript("console.log(require('mine').plain())"))
    main = {"index.js": "module.exports = require('mine-x64')"}
    make_tarball(
        folder / "dist", "mine", main, optionalDependencies={"mine-x64": "1.0.0", "mine-arm64": "1.0.0"}
    )
    native = make_tarball(folder / "dist", "mine-x64", {"index.node": addon}, cpu=["x64"])
    foreign = make_tarball(folder / "dist", "mine-arm64", {}, cpu=["arm64"])
    cell = only_cell(folder)
    assert (cell["verdict"], cell["output"]) == ("pass", "42\n"), cell
    assert [each["package"] for each in cell["loaded"] if each["path"].endswith(".node")] == ["mine-x64"]
    assert cell["resolved"]["mine-x64"]["sha256"] == sha256(native)
    assert foreign.name in hwmatrix("signoff", cwd=folder).stdout
    foreign.unlink()
    run(folder, "sandbox")
    assert hwmatrix("signoff", "--artifact", native, cwd=folder).code == 0


DOWNLOAD = "node -e \"require('dns').lookup('localhost.invalid', error => console.log(String(error)))\""


@pytest.mark.engine
@pytest.mark.parametrize(
    ("entries", "fields", "complaint"),
    [
        ("tool@2.0.0", {}, "has no tool@2.0.0"),
        ("tool", {"scripts": {"install": DOWNLOAD}}, "downloads something"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("other@1.0.0", {}, "has no other@1.0.0"),
                (["tool@1.0.0", "tool@1.0.1"], {}, "names a package twice"),
                ("tool", {"cpu": ["arm64"]}, "not linux x64 with glibc"),
                ("tool", {"scripts": {"install": "node-gyp rebuild"}}, "apt: [g++, make, python3]"),
                ("tool", {"scripts": {"install": "echo broken; exit 3"}}, "broken"),
                ("tool", {"dependencies": {"x": "git+file:///nowhere"}}, "from git"),
                ("*.tgz", {}, "build it first"),
            ]
        ),
    ],
)
def test_what_cannot_be_installed_is_an_error(tmp_path, publish, entries, fields, complaint):
    publish("tool", **fields)
    cell = only_cell(project(tmp_path, entries))
    assert (cell["verdict"], complaint in cell["reason"]) == ("error", True), cell


@pytest.mark.slow
@pytest.mark.engine
def test_a_script_can_be_skipped(tmp_path, publish):
    publish("tool", scripts={"install": "exit 3"})
    assert only_cell(project(tmp_path, "tool", recipe={"npm_scripts": {"tool": "skip"}}))["verdict"] == "pass"


@pytest.mark.engine
def test_dev_dependencies_come_as_the_projects_lock_has_them(tmp_path, publish):
    for version in ("1.0.0", "1.1.0"):
        publish("leaf", version=version)
        publish("tool", version=version, dependencies={"leaf": "^1"}, scripts={"install": "exit 3"})
    publish("tool-x64", cpu=["x64"])
    publish("native", optionalDependencies={"tool-x64": "1.0.0"})  # The lock was made on another machine.
    about = {"devDependencies": {"tool": "^1", "native": "^1", "sibling": "workspace:*"}}
    lock = {"packages": {f"node_modules/{name}": {"version": "1.0.0"} for name in ("tool", "leaf", "native")}}
    files = {"package.json": json.dumps(about).encode("utf-8-sig"), "package-lock.json": json.dumps(lock)}
    resolved = only_cell(write_files(project(tmp_path, "package.json"), files))["resolved"]
    assert [resolved[name]["version"] for name in ("tool", "leaf", "tool-x64")] == ["1.0.0"] * 3


@pytest.mark.parametrize(
    "entry", ["--registry=x@1.0.0", "../tool", "me/tool", "x@file:..", "x@..", "https://x/y.tgz"]
)
def test_only_packages_and_tarballs_are_accepted(tmp_path, entry):
    with pytest.raises(InputError, match="is no npm package"):
        planned(project(tmp_path, entry))


NAMES = st.sampled_from(["a", "@s/a", "@s/node_modules-b", "dependencies", "version"])


@given(st.lists(st.lists(NAMES, min_size=1, max_size=3)), st.sampled_from(["1.2.3", "npm:@s/c@1.0.0-rc.1"]))
def test_pins_come_back_from_the_lock_that_is_made_of_them(chains, version):
    parts = (chain[:depth] for chain in chains for depth in range(1, len(chain) + 1))
    pins = {"/".join(f"node_modules/{name}" for name in part): version for part in parts}
    assert versions_by_place(lock_with(pins)) == pins
