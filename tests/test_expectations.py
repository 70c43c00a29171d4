"""`expect`, `agree`, known entries and `allow_child_signals` together, through the command line."""

import pytest
from support import python, run, shell, write_project

pytestmark = pytest.mark.engine

SLOW = {"output": "slow path"}
FALLBACK = {"expect": {"output": "^result 42$", "not_output": ["slow path", "^WARN"]}, "known": SLOW}
SPANNING = FALLBACK | {"known": {"output": "(?s)slow path.*result"}}
DONE = {"expect": {"output": "^done$"}}
ABORTS = "sh -c 'kill -ABRT $$'; true"


def prints(text, **keys):
    return python(f"import sys; sys.stdout.write({text!r})", **keys)


def forbids(pattern):
    return {"expect": {"not_output": pattern}}


CASES = {
    "crlf": ("fail", prints("FAILED\r\n", **forbids("^FAILED$"))),
    "bare-cr": ("fail", prints("50%\rFAILED\r100%\n", **forbids("^FAILED$"))),
    "colour": ("fail", prints("\x1b[31mFAILED\x1b[0m\n", **forbids("^FAILED$"))),
    "expected-crlf": ("pass", prints("50%\r\x1b[1mdone\x1b[0m\r\n", **DONE)),
    "known-crlf": ("known", shell(r"printf 'oops\r\n'; exit 1", known={"output": "^oops$"})),
    "spells-out-cr": ("fail", prints("a\r\n", **forbids(r"a\r$"))),
    "spells-out-colour": ("fail", prints("\x1b[31mred\n", **forbids(r"\x1b\[31m"))),
    "spans-lines": ("fail", prints("one\r\ntwo\n", **forbids(r"one\s+two"))),
    "looks-behind": ("fail", prints("no Error\nan Error\r\n", **forbids("(?<!no )Error$"))),
    "endless-search": ("error", prints("a" * 80 + "b\n", **forbids("(a|aa)+$"))),
    "fallback": ("known", prints("slow path\nresult 42\n", **FALLBACK)),
    "fallback-wrong-result": ("fail", prints("slow path\nresult 41\n", **FALLBACK)),
    "fallback-and-warning": ("fail", prints("slow path\nWARN corrupt\nresult 42\n", **FALLBACK)),
    "fallback-in-a-warning": ("known", prints("WARN: slow path\nresult 42\n", **FALLBACK)),
    "fallback-in-one-of-two": ("fail", prints("WARN: slow path\nWARN corrupt\nresult 42\n", **FALLBACK)),
    "fallback-then-exit": ("fail", shell("echo slow path; echo result 41; exit 1", **FALLBACK)),
    "spanning-entry": ("known", prints("slow path\nloading\nresult 42\n", **SPANNING)),
    "spanning-over-a-warning": ("fail", prints("slow path\nWARN corrupt\nresult 42\n", **SPANNING)),
    "exit-code-0-names-nothing": ("fail", prints("nothing\n", **DONE, known={"exit_code": 0})),
    "crash-before-the-line": ("known", shell("kill -SEGV $$", **DONE, known={"signal": "SIGSEGV"})),
    "exception-before-the-line": ("known", python("1 / 0", **DONE, known={"output": "ZeroDivision"})),
    "crash-after-a-bad-line": (
        "fail",
        shell("echo corrupt; kill -SEGV $$", **forbids("corrupt"), known={"signal": "SIGSEGV"}),
    ),
    "child-crash-and-no-line": ("fail", shell(ABORTS, **DONE, known={"signal": "SIGABRT"})),
    "child-not-allowed": ("fail", shell(ABORTS)),
    "child-allowed": ("pass", shell(ABORTS, allow_child_signals="SIGABRT")),
    "child-of-another-signal": ("fail", shell(ABORTS, allow_child_signals="SIGSEGV")),
    "main-process-is-no-child": ("fail", shell("kill -ABRT $$", allow_child_signals="SIGABRT")),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    scenarios = {name: scenario for name, (_, scenario) in CASES.items()}
    return run(write_project(tmp_path_factory.mktemp("expectations"), scenarios), "sandbox")


@pytest.mark.parametrize("name", CASES)
def test_verdict(outcome, name):
    assert outcome.cell(name)["verdict"] == CASES[name][0], outcome.cell(name)["reason"]


def test_long_lines_are_judged(tmp_path):
    """A matcher that starts afresh at each character needs hours for each of these."""
    bar = "for step in range(40_000): print(f'\\r{step:6} of 40000 █████     ', end='')\n"
    line = "print('x' * 2_000_000)\n"
    scenarios = {
        "bar": python(bar, **forbids([".*Error.*", r".*\bError\b.*", r".*(?<!no )Error.*"])),
        "bar-then-error": python(bar + "print('Error')", **forbids(".*Error.*")),
        "line": python(line, **forbids([".*Error.*", r"(\w+\s?)+!"])),
        "known": python(line + "exit('oops')", known={"output": [".*Error.*", ".*oops.*"]}),
        "agree": python(line + "print('sum 3')", agree={"output": r".*sum (\d+)"}),
    }
    outcome = run(write_project(tmp_path, scenarios), "sandbox", timeout=120)
    verdicts = [outcome.cell(name)["verdict"] for name in scenarios]
    assert verdicts == ["pass", "fail", "pass", "known", "pass"], outcome


def test_agree_still_applies_to_a_known_failure(tmp_path):
    def on_nehalem(script, known):
        return shell(
            f"if grep -qw avx /proc/cpuinfo; then echo sum 1; echo sum 2; else {script}; fi",
            agree={"output": r"^sum (\d+)$", "reference": "SandyBridge"},
            known={"when": {"cpu": "Nehalem"}, **known},
            **forbids("slow path"),
        )

    crash = {"signal": "SIGSEGV"}
    cases = {
        "right": ("known", on_nehalem(r"printf 'slow path\nsum 1\r\nsum 2\r\n'", SLOW)),
        "wrong": ("fail", on_nehalem("echo slow path; echo sum 1; echo sum 3", SLOW)),
        "named": ("known", on_nehalem("echo sum 1; echo sum 3", {"output": "^sum 3$"})),
        "one-of-two-named": ("fail", on_nehalem("echo sum 0; echo sum 3", {"output": "^sum 3$"})),
        "right-then-crash": ("known", on_nehalem("echo sum 1; kill -SEGV $$", crash)),
        "wrong-then-crash": ("fail", on_nehalem("echo sum 0; kill -SEGV $$", crash)),
    }
    scenarios = {name: scenario for name, (_, scenario) in cases.items()}
    write_project(tmp_path, scenarios, cpu=["Nehalem", "SandyBridge"])
    outcome = run(tmp_path, "sandbox", "--only", "cpu=Nehalem")
    assert {cell["scenario"]: cell["verdict"] for cell in outcome.cells} == {
        name: verdict for name, (verdict, _) in cases.items()
    }, outcome
