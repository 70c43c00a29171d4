"""Node.js as a runtime, and `init` on a package.json."""

import json
import re

import pytest
from node_support import ADDON, javascript, make_addon, make_tarball
from support import compile_c, hwmatrix, planned, run, shell, write_files, write_project

from hwmatrix.config.project import load_project
from hwmatrix.errors import InputError
from hwmatrix.runtimes.node.starter import node_starter
from hwmatrix.runtimes.node.tracebacks import find_tracebacks


def project(folder, scenarios, entries=(), recipe=None, **axes):
    scenarios = {name: scenario | {"frameworks": ["js"]} for name, scenario in scenarios.items()}
    return write_project(
        folder, scenarios, {"js": {"npm": list(entries), **(recipe or {})}}, framework="js", **axes
    )


@pytest.mark.engine
def test_require_and_import_find_the_recipes_packages(tmp_path, engine):
    scenarios = {
        "require": javascript("console.log(require('is-number')(7))"),
        "import": javascript("import is from 'is-number'; console.log(is(7))", "repro.mjs"),
    }
    done = run(project(tmp_path, scenarios, ["is-number@7.0.0"]), engine)
    assert [(cell["verdict"], cell["output"]) for cell in done.cells] == [("pass", "true\n")] * 2, done
    assert done.cell("import")["proof"]["node"].startswith("22.")


def needing_a_new_cxx_library(folder):
    """An addon that needs GLIBCXX_3.4.30, which Node.js 22 needs too."""
    (folder / "versions").write_text("GLIBCXX_3.4.30 { global: *; };")
    flags = ("-shared", "-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={folder / 'versions'}")
    symbol = "_ZSt21__glibcxx_assert_failPKciS0_S0_"
    library = compile_c(f"void {symbol}(void) {{}}", folder / "new.so", *flags)
    (folder / "use.c").write_text(f"void {symbol}(void); void (*used)(void) = {symbol};")
    return make_addon(folder, folder / "use.c", library)


@pytest.mark.engine
def test_node_starts_on_an_old_system_and_lends_an_addon_nothing(tmp_path):
    make_tarball(tmp_path, "cxx", {"index.node": needing_a_new_cxx_library(tmp_path)})
    scenarios = {"s": javascript("console.log('started'); require('cxx')")}
    done = run(project(tmp_path, scenarios, ["*.tgz"], os=["debian-11", "debian-13", "musl-1.2"]), "sandbox")
    old = done.cell("s", os="debian-11")
    assert old["output"].startswith("started"), done
    assert (old["diagnosis"]["kind"], old["diagnosis"]["symbol"]) == ("symbol-version", "GLIBCXX_3.4.30")
    assert done.cell("s", os="debian-13")["verdict"] == "pass"
    assert "`node: system`" in done.cell("s", os="musl-1.2")["reason"]


@pytest.mark.slow
@pytest.mark.engine
def test_glibc_2_17_gets_a_node_that_runs_there_or_is_told_why_not(tmp_path):
    done = run(project(tmp_path, {"s": javascript("")}, os="glibc-2.17", node=[20, 24]), "sandbox")
    assert done.cell("s", node="20")["verdict"] == "pass", done
    assert "need glibc 2.28" in done.cell("s", node="24")["reason"]


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize(
    ("recipe", "axes", "chosen"),
    [({}, {"cpu": "cortex-a72", "node": 20}, "arm64"), ({"apt": ["nodejs"]}, {"node": "system"}, "x64")],
)
def test_arm_and_a_systems_own_node_run_a_package_with_a_script(tmp_path, recipe, axes, chosen):
    scenarios = {"s": javascript("console.log(require('esbuild').transformSync('1+1').code)")}
    (cell,) = run(project(tmp_path, scenarios, ["esbuild@0.21.5"], recipe, **axes), "sandbox").cells
    assert cell["verdict"] == "pass", cell
    assert [name for name in cell["resolved"] if name.startswith("@")] == [f"@esbuild/linux-{chosen}"]


@pytest.mark.engine
def test_a_missing_addon_and_a_missing_library_are_told_apart(tmp_path):
    library = compile_c("int gone;", tmp_path / "libgone.so", "-shared", "-Wl,-soname,libgone.so")
    (tmp_path / "use.c").write_text("extern int gone; int *used = &gone;")
    make_tarball(
        tmp_path, "x-linux-x64-gnu", {"index.node": make_addon(tmp_path, tmp_path / "use.c", library)}
    )
    loader = (
        "try { require('%s') } catch (cause) { throw Error('Cannot find module x-linux-x64-gnu', {cause}) }"
    )
    scenarios = {name: javascript(loader % name) for name in ("x-linux-x64-gnu", "absent")}
    done = run(project(tmp_path, scenarios, ["*.tgz"]), "sandbox")
    found = [done.cell(name)["diagnosis"] for name in scenarios]
    assert [(each["kind"], each["library"]) for each in found] == [
        ("missing-library", "libgone.so"),
        ("missing-library", None),
    ], done


def test_a_tracebacks_cause_comes_first():
    output = (
        "noise\nError: Cannot find module x\n    at load (/x/native.js:6:9)\n"
        "    at Module._load (node:internal/a:1:2) {\n"
        "  [cause]: Error: GLIBC_2.29 not found\n      at Object..node (node:internal/a:3:4)\n}\nnoise\n"
    )
    (traceback,) = find_tracebacks(output)
    essential = [output[start:end].split()[0] for start, end in traceback.ranked_lines()[0]]
    assert (essential, "noise" in traceback.text) == (["[cause]:", "Error:", "at"], False)


def test_a_matrix_with_its_own_axis_called_node_keeps_its_cells(tmp_path):
    write_project(tmp_path, {"s": shell("echo {node}", exclude={"node": "spare"})}, cpu="host")
    matrix = (
        "axes: [node]\nframeworks: {py: {%s: []}}\nmatrix: {framework: py, cpu: host, node: [head, spare, 1]}"
    )
    write_files(tmp_path, {"matrix.yaml": matrix % "pip"})
    assert [cell.id for cell in planned(tmp_path)] == [
        f"s__py__host__py3.11__node-{each}" for each in ("head", 1)
    ]
    write_files(tmp_path, {"matrix.yaml": matrix % "npm"})
    with pytest.raises(InputError, match="needs the built-in axis `node`"):
        planned(tmp_path)


@pytest.mark.engine
def test_init_and_run_need_no_edit(tmp_path):
    folder = tmp_path / "my project"
    scripts = {"build": "cp src.js index.js", "test": "eslint . && node --test"}
    about = {"name": "@me/sum", "version": "1.0.0", "files": ["index.js"], "scripts": scripts}
    files = {
        "package.json": json.dumps(about | {"engines": {"node": ">=23"}}, indent=1)
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
        "src.js": "module.exports = (a, b) => a + b",
        "test/sum.js": "require('node:test')('sums', t => t.assert.equal(require('..')(1, 2), 3))",
    }
    assert hwmatrix("init", cwd=write_files(folder, files)).code == 0
    done = run(
        folder, "sandbox", "--cell", "loads__me-sum__host__node-24", "--cell", "tests__me-sum__host__node-24"
    )
    assert (done.code, [test["name"] for test in done.cell("tests")["tests"]]) == (
        0,
        ["test/sum.js::sums"],
    ), done
    assert done.cell("loads")["resolved"]["@me/sum"]["path"] == "target/npm/me-sum-1.0.0.tgz"


@pytest.mark.slow
@pytest.mark.engine
def test_a_workspace_whose_addon_is_compiled_on_install_needs_no_edit(tmp_path):
    target = {"target_name": "fast", "sources": ["fast.c"], "defines": ["ANSWER=42"]}
    about = {"name": "fast", "version": "1.0.0", "scripts": {"test": "node --test"}}
    files = {
        "package.json": json.dumps({"name": "all", "private": True, "workspaces": ["packages/*"]}),
        "packages/fast/package.json": json.dumps(about),
        "packages/fast/binding.gyp": json.dumps({"targets": [target]}),
        "packages/fast/fast.c": ADDON,
        "packages/fast/index.js": "module.exports = require('./build/Release/fast.node')",
        "packages/fast/test/a.js": "require('node:test')('a', t => t.assert.ok(require('..').plain()))",
    }
    assert hwmatrix("init", cwd=write_files(tmp_path, files)).code == 0
    done = run(tmp_path, "sandbox", "--cell", "tests-packages-fast__all__host__node-22")
    assert done.code == 0, done.cells[0]["reason"]
    assert [each["package"] for each in done.cells[0]["loaded"] if each["path"].endswith(".node")] == ["fast"]


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("manager", ["pnpm@10.18.0", "yarn@4.10.3"])
def test_a_workspace_is_packed_by_its_own_package_manager(tmp_path, manager):
    top = {"name": "all", "private": True, "workspaces": ["packages/*"], "packageManager": manager}
    about = {"name": "@me/user", "version": "1.0.0", "dependencies": {"@me/base": "workspace:^"}}
    files = {
        "package.json": json.dumps(top),
        "packages/base/package.json": json.dumps(
            {"name": "@me/base", "version": "2.0.0", "scripts": {"build": "cp src.js index.js"}}
        ),
        "packages/base/src.js": "module.exports = 42",
        "packages/user/package.json": json.dumps(about),
        "packages/user/index.js": "require('node:assert').equal(require('@me/base'), 42)",
    }
    if manager.startswith("pnpm"):
        files["pnpm-workspace.yaml"] = "packages: [packages/*]"
    assert hwmatrix("init", cwd=write_files(tmp_path, files)).code == 0
    done = run(tmp_path, "sandbox", "--cell", "loads__all__host__node-22")
    assert done.code == 0, done.cells[0]["reason"]
    assert done.cells[0]["resolved"]["@me/base"]["path"].startswith("target/npm/")


@pytest.mark.slow
@pytest.mark.engine
def test_an_addon_of_napi_rs_ships_in_a_package_for_its_platform(tmp_path):
    about = {
        "name": "fast",
        "version": "1.0.0",
        "main": "index.js",
        "files": ["index.js"],
        "napi": {"binaryName": "fast", "targets": ["x86_64-unknown-linux-gnu"]},
        "scripts": {"build": "napi build --platform"},
        "devDependencies": {"@napi-rs/cli": "3.2.0"},
    }
    files = {
        "package.json": json.dumps(about),
        "Cargo.toml": """
            [package]
            name = "fast"
            version = "1.0.0"
            edition = "2021"
            [lib]
            crate-type = ["cdylib"]
            [dependencies]
            napi = "3"
            napi-derive = "3"
        """,
        "src/lib.rs": "#[napi_derive::napi] pub fn answer() -> u32 { 42 }",
    }
    assert hwmatrix("init", cwd=write_files(tmp_path, files)).code == 0
    done = run(tmp_path, "sandbox", "--cell", "loads__fast__host__node-22")
    assert done.code == 0, done.cells[0]["reason"]
    addons = [each["package"] for each in done.cells[0]["loaded"] if each["path"].endswith(".node")]
    assert addons == ["fast-linux-x64-gnu"]


def test_another_test_tool_gets_loads_and_a_hint(tmp_path):
    about = {"name": "sum", "version": "1.0.0", "scripts": {"test": "mocha"}}
    done = hwmatrix("init", cwd=write_files(tmp_path, {"package.json": json.dumps(about)}))
    assert re.search("`mocha` .* `runner: junit-xml`", done.stdout), done
    assert list(load_project(tmp_path / "matrix.yaml").scenarios) == ["loads"]


@pytest.mark.parametrize(
    ("fields", "is_nodes"),
    [({"private": True}, False), ({"main": "index.js"}, False), ({"main": "index.js", "napi": {}}, True)],
)
def test_tooling_beside_another_language_is_declined(tmp_path, fields, is_nodes):
    about = {"name": "sum", "version": "1.0.0", **fields}
    write_files(tmp_path, {"package.json": json.dumps(about), "Cargo.toml": ""})
    assert (node_starter(tmp_path) is not None) == is_nodes


@pytest.mark.parametrize(("text", "complaint"), [("{,}", "is not JSON"), ("{}", "needs a `name`")])
def test_a_package_json_that_cannot_be_packed_is_explained(tmp_path, text, complaint):
    done = hwmatrix("init", cwd=write_files(tmp_path, {"package.json": text}))
    assert done.code == 2, done
    assert complaint in done.stderr
