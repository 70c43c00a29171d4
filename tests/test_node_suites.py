"""Suites of `node --test`, Vitest and Jest, with a real addon."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_support import make_addon, make_tarball
from support import run, write_files, write_project

from hwmatrix.runtimes.node.project_scripts import commands_of

HEADS = {
    "node": "const { describe, test } = require('node:test');",
    "vitest": "import { describe, test } from 'vitest';",
    "jest": "",
}


def tool(script, package=None, node=22, is_slow=False):
    marks = [pytest.mark.slow] * is_slow
    return pytest.param((script, package, node), id=f"{package or script} on {node}", marks=marks)


TOOLS = [tool("node --test"), tool("vitest", "vitest@4.1.12"), tool("jest --maxWorkers=2", "jest@30.2.0")]
ALL_TOOLS = [
    *TOOLS,
    *(tool("node --test", node=version, is_slow=True) for version in (18, 20, 24)),
    *(tool("vitest run", f"vitest@{version}", is_slow=True) for version in (1, 3, 5)),
    tool("vitest --pool=threads --maxWorkers=2", "vitest@4", is_slow=True),
    tool("vitest --pool=vmThreads --maxWorkers=1", "vitest@4", is_slow=True),
    tool("NODE_OPTIONS=--no-warnings jest --runInBand", "jest@29", is_slow=True),
]


@pytest.fixture(scope="module")
def addon(tmp_path_factory):
    return make_addon(tmp_path_factory.mktemp("addon"))


def write_suites(folder, addon, tool, suites, known=(), **axes):
    """Each suite is a copy of one package, with other files under test/."""
    script, package, node = tool
    head = HEADS[(package or "node").partition("@")[0]]
    shipped = {"index.js": "module.exports = require('./build/fast.node')", "build/fast.node": addon}
    make_tarball(folder / "dist", "fast", shipped)
    about = {"name": "fast", "scripts": {"test": f"npm run lint && {script}", "lint": "exit 1"}}
    for name, files in suites.items():
        tests = {
            f"test/{file}.test.js": f"{head}\nconst fast = require('../');\n{code}"
            for file, code in files.items()
        }
        write_files(
            folder / name, {"package.json": json.dumps(about), "index.js": "throw 'a source'", **tests}
        )
    scenarios = {
        name: {
            "frameworks": ["fast"],
            "suite": {"runner": "node", "project": f"../../{name}"},
            "known": list(known),
        }
        for name in suites
    }
    recipe = {"fast": {"npm": ["dist/*.tgz", *filter(None, [package])]}}
    return write_project(folder, scenarios, recipe, framework="fast", node=node, **axes)


def outcomes(cell):
    return {test["name"].removeprefix("test/"): test["outcome"] for test in cell["tests"]}


CRASHING = {
    "a": """
        test('before', () => { fast.plain() });
        describe('group', () => {
            test('avx', () => { fast.avx() });
            test('after', () => { fast.plain() });
        });
        test.skip('skipped', () => {});
    """,
    "b": "test('slow', () => new Promise(done => setTimeout(done, 1500))); test('other', () => {});",
}


@pytest.mark.engine
@pytest.mark.parametrize("tool", ALL_TOOLS)
def test_a_crash_is_tied_to_its_test_and_the_rest_still_run(tmp_path, addon, tool):
    done = run(write_suites(tmp_path, addon, tool, {"s": CRASHING}, cpu="Nehalem"), "sandbox")
    (cell,) = done.cells
    assert outcomes(cell) == {
        "a.test.js::before": "passed",
        "a.test.js::group::avx": "crashed",
        "a.test.js::group::after": "passed",
        "a.test.js::skipped": "skipped",
        "b.test.js::slow": "passed",
        "b.test.js::other": "passed",
    }, cell["output"]
    diagnosis = cell["diagnosis"]
    assert (cell["verdict"], diagnosis["feature"], diagnosis["package"]) == ("fail", "avx", "fast"), done


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("tool", TOOLS)
def test_a_known_crash_excuses_only_its_own_test(tmp_path, addon, tool):
    suites = {"known": CRASHING, "more": CRASHING | {"c": "test('too', () => { fast.avx() })"}}
    known = [{"signal": "SIGILL", "tests": "*::avx"}]
    done = run(write_suites(tmp_path, addon, tool, suites, known, cpu="Nehalem"), "sandbox", "--mask", "qemu")
    assert [done.cell(name)["verdict"] for name in suites] == ["known", "fail"], done


FINE = "test('fine', () => { if (fast.plain() !== 42) throw Error('another addon') });"
NEVER_GREEN = {
    "skipped": {"a": "test.skip('a', () => {});"},
    "empty": {"a": ""},
    "exits": {"a": f"{FINE} test('exits', () => process.exit(0)); test('last', () => {{}});"},
    "exits-early": {"a": FINE, "b": "process.exit(0);"},
    "unloadable": {"a": FINE, "b": "require('./missing');"},
    "only": {"a": "test.only('a', () => {}); test('hidden', () => { throw Error('wrong') });"},
    "late-error": {
        "a": "test('a', () => { Promise.reject(Error('late')); return new Promise(r => setTimeout(r, 99)) })"
    },
}


@pytest.mark.engine
@pytest.mark.parametrize("tool", [TOOLS[0], *(tool(*each.values[0], is_slow=True) for each in ALL_TOOLS[1:])])
def test_only_a_whole_run_of_the_shipped_addon_is_green(tmp_path, addon, tool):
    stale = {"stale": {"a": "test('a', () => { require('../old.node') })"}}
    folder = write_suites(tmp_path, addon, tool, {"fine": {"a": FINE}, **NEVER_GREEN, **stale})
    other = make_addon(tmp_path, answer=7)
    write_files(folder, {"fine/build/fast.node": other, "stale/old.node": other})
    done = run(folder, "sandbox")
    verdicts = {cell["scenario"]: cell["verdict"] for cell in done.cells}
    assert verdicts == {"fine": "pass", **dict.fromkeys([*NEVER_GREEN, *stale], "fail")}, done
    assert done.cell("fine")["not_loaded"].get("fast") is None
    assert outcomes(done.cell("exits"))["a.test.js::last"] == "passed"
    assert outcomes(done.cell("unloadable"))["b.test.js"] == "failed"


CONCURRENT = """
    const wait = () => new Promise(done => setTimeout(done, 200));
    test.concurrent('bystander', async () => { await wait(); await wait() });
    test.concurrent('avx', async () => { await wait(); fast.avx() });
"""
NESTED = """
    test('outer', async t => {
        for (const name of ['plain', 'avx', 'plain']) await t.test(name, () => { fast[name]() });
    });
"""


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("tool", TOOLS)
def test_of_the_tests_under_way_only_the_one_that_crashed_is_blamed(tmp_path, addon, tool):
    code = CONCURRENT if tool[1] else NESTED
    (cell,) = run(write_suites(tmp_path, addon, tool, {"s": {"a": code}}, cpu="Nehalem"), "sandbox").cells
    others = {name: outcome for name, outcome in outcomes(cell).items() if outcome != "passed"}
    assert (list(others.values()), min(others)[-3:]) == (["crashed"], "avx"), cell["output"]
    assert len(cell["tests"]) == (2 if tool[1] else 4)


@pytest.mark.parametrize(
    ("scripts", "commands"),
    [
        ({"test": "standard && c8 --100 node --test 'a && b'; tsd"}, ["c8 --100 node --test 'a && b'"]),
        ({"test": "A=1 npm run unit -- -i", "unit": "npx jest"}, ["A=1 jest -i"]),
        ({"test": "run-s test:*", "test:a": "vitest run", "test:b": "tsc"}, ["vitest run"]),
        ({"test": "node --experimental-vm-modules node_modules/jest/bin/jest.js"}, None),
        ({"test": "npm test && eslint jest.config.js && mocha"}, []),
    ],
)
def test_the_commands_that_run_tests_are_found(scripts, commands):
    assert commands_of({"scripts": scripts}) == ([scripts["test"]] if commands is None else commands)


@given(
    st.lists(st.sampled_from(["jest", "node", "--test", "&&", "'", '"', "\\", "A=1", "npm run test", " "]))
)
def test_a_command_is_always_a_part_of_its_script(words):
    assert all(each in " ".join(words) for each in commands_of({"scripts": {"test": " ".join(words)}}))
