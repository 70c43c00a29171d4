"""`check`, `scan` and `bisect` on npm's packages and tarballs."""

import json

import pytest
from node_support import make_tarball
from support import compile_c, hwmatrix, write_project

ADDON = """
    void *napi_register_module_v1(void *env, void *exports) { __asm__ volatile("%s"); return exports; }
"""
WRAPPER = "require('addon-' + process.arch)"


@pytest.fixture(scope="module")
def addons(tmp_path_factory):
    folder, codes = tmp_path_factory.mktemp("addons"), {"plain": "", "wide": "vpxor %xmm0, %xmm0, %xmm0"}
    return {name: compile_c(ADDON % code, folder / f"{name}.node", "-shared") for name, code in codes.items()}


def tarball(folder, addon, name="addon-x64", **fields):
    folder.mkdir(exist_ok=True)
    return make_tarball(folder, name, {"it.node": addon}, "1.0.0", **{"main": "it.node", **fields})


def answer(*arguments, cwd):
    done = hwmatrix(*arguments, "--json", cwd=cwd, env={"HWMATRIX_ENGINE": "sandbox"})
    assert done.stdout, done
    return done.code, json.loads(done.stdout)


@pytest.mark.engine
def test_check_tries_a_tarball_with_the_platform_package_beside_it(tmp_path, addons):
    tarball(tmp_path / "dist", addons["wide"], cpu=["x64"])
    optional = {"addon-x64": "1.0.0"}
    make_tarball(tmp_path / "dist", "wrapper", {"index.js": WRAPPER}, "1.0.0", optionalDependencies=optional)
    code, found = answer("check", "./dist", "--cpu", "Nehalem", "--cpu", "host", cwd=tmp_path)
    assert (code, len(found["rows"])) == (1, 2)
    for row in found["rows"]:
        assert [cell["verdict"] for cell in row["cells"]] == ["fail", "pass"]
        assert row["cells"][0]["diagnosis"]["feature"] == "avx"
        assert row["native_files"]["loaded"] == ["addon-x64/it.node"]


@pytest.mark.engine
def test_a_package_that_does_not_load_its_addon_is_not_tried(tmp_path, addons):
    file = make_tarball(tmp_path, "lazy", {"index.js": "", "it.node": addons["wide"]}, "1.0.0")
    assert answer("check", file, "--cpu", "Nehalem", cwd=tmp_path)[0] == 3
    assert answer("check", file, "--cpu", "Nehalem", "--run", "require('lazy/it.node')", cwd=tmp_path)[0] == 1


def test_scan_reads_a_tarball_and_holds_it_against_another(tmp_path, addons):
    old, new = (tarball(tmp_path / name, addons[name]) for name in ("plain", "wide"))
    code, found = answer("scan", new, "--against", old, cwd=tmp_path)
    assert (code, [library["path"] for library in found["libraries"]]) == (1, ["it.node"])
    assert found["requires"] == ["avx"]
    assert answer("scan", old.parent, "--against", old, cwd=tmp_path)[0] == 0


def test_cpus_are_chosen_for_the_code_in_a_tarball(tmp_path, addons):
    chosen = answer("cpus", "--for", tarball(tmp_path, addons["wide"]), cwd=tmp_path)[1]
    assert "SandyBridge" in [each["cpu"] for each in chosen]


@pytest.mark.parametrize("command", ["scan", "check"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_tarball_that_is_cut_off_is_refused(tmp_path, addons, command, kept):
    file = tarball(tmp_path, addons["plain"])
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    done = hwmatrix(command, file, "--json", cwd=tmp_path)
    assert (done.code, "damaged" in done.stderr) == (2, True), done


def test_a_name_that_is_not_npms_is_refused(tmp_path):
    done = hwmatrix("check", "npm:no such", cwd=tmp_path)
    assert (done.code, "npm:NAME@VERSION" in done.stderr) == (2, True)


@pytest.mark.engine
def test_bisect_finds_the_release_of_rollup_that_needs_a_newer_glibc(tmp_path):
    ends = ["--good", "4.46.3", "--bad", "4.47.0", "--os", "glibc-2.28"]
    code, found = answer("bisect", "npm:@rollup/rollup-linux-x64-gnu", *ends, cwd=tmp_path)
    assert (code, found["last_good"], found["first_bad"]) == (0, "4.46.4", "4.47.0")
    assert found["diagnosis"]["kind"] == "symbol-version"


@pytest.mark.engine
@pytest.mark.slow
def test_bisect_takes_a_scenario_of_an_npm_package(tmp_path):
    scenario = {"frameworks": ["r"], "run": "r.js", "files": {"r.js": "require('rollup')"}}
    recipes = {"r": {"npm": ["rollup@{version}"]}}
    write_project(tmp_path, {"s": scenario}, recipes, framework="r@4.46.3", os="glibc-2.28")
    found = answer("bisect", "s", "--good", "4.46.3", "--bad", "4.47.0", cwd=tmp_path)[1]
    assert (found["last_good"], found["first_bad"]) == ("4.46.4", "4.47.0")


@pytest.mark.engine
@pytest.mark.slow
def test_scan_and_check_take_published_packages(tmp_path):
    code, found = answer("scan", "npm:rollup@4.47.0", "--against", "npm:rollup@4.46.4", cwd=tmp_path)
    assert (code, found["platforms"]["linux-x86_64"]["glibc"]) == (1, "2.34")
    cpus = ["--cpu", "cortex-a72", "--cpu", "cortex-a55"]
    code, found = answer("check", "npm:unrs-resolver@1.5.0", *cpus, cwd=tmp_path)
    assert (code, [cell["verdict"] for cell in found["cells"]]) == (1, ["fail", "pass"])
