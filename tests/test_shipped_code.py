"""A GO needs every framework to have cells and every artifact's native code to have run, and it is kept."""

import json
import shutil
import zipfile

import pytest
from reporting import call
from support import compile_c, hwmatrix, make_wheel, python, run, shell, write_files, write_project
from test_release import commit, kinds, record

FALLS_BACK = """
import ctypes, os
def load(name):
    try:
        ctypes.CDLL(os.path.join(os.path.dirname(__file__), name))
    except OSError:
        print("using the slow code")
"""
S390X = "dist/used-1.0-cp311-cp311-manylinux_2_17_s390x.whl"


def waivers(folder, *entries):
    paper = {"reason": "No such machine.", "owner": "release engineering", "expires": "2999-01-01"}
    write_files(folder, {"waivers.yaml": {"waivers": [paper | entry for entry in entries]}})
    return "--waivers", "waivers.yaml"


def details(outcome):
    return [line for reason in record(outcome)["reasons"] for line in reason["details"]]


@pytest.fixture(scope="module")
def tested_once(tmp_path_factory):
    """Every cell passes. Of the user's files, only the wheel `used` has had native code loaded."""
    folder = tmp_path_factory.mktemp("shipped")
    (folder / "lib").mkdir()

    def library(name, source="", *flags):
        return compile_c(
            source or f"int {name};", folder / "lib" / f"lib{name}.so", "-shared", "-fPIC", *flags
        )

    broken = library("broken", "int nowhere(void); int f(void) { return nowhere(); }")
    dist = folder / "dist"
    make_wheel(
        dist, "used", {"used/__init__.py": FALLS_BACK, "used/a.so": library("a"), "used/b.so": library("b")}
    )
    make_wheel(dist, "used", {"used/__init__.py": ""}, tag="cp311-cp311-manylinux_2_17_s390x")
    make_wheel(dist, "slow", {"slow/__init__.py": FALLS_BACK, "slow/fast.so": broken})
    make_wheel(dist, "pure", {"pure/__init__.py": "", "pure/console.dll": "MZ"})
    with zipfile.ZipFile(dist / "idle.jar", "w") as jar:
        jar.write(library("c"), "linux/libc.so")
    library("d")
    shutil.copytree(folder / "lib", folder / "plugins", ignore=shutil.ignore_patterns("*.c", "lib[a-c]*"))
    scenarios = {
        "calls": python("import pure, slow, used; slow.load('fast.so'); used.load('a.so')"),
        "starts": shell("true", frameworks=["jvm"]),
    }
    frameworks = {"py": {"pip": "dist/*.whl", "files": "plugins"}, "jvm": {"jars": "dist/idle.jar"}}
    outcome = run(write_project(folder, scenarios, frameworks, framework=["py", "jvm"], jdk=8), "sandbox")
    assert outcome.code == 0, outcome
    return folder


@pytest.fixture
def tested(tested_once, tmp_path):
    return shutil.copytree(tested_once, tmp_path / "copy")


NEVER_LOADED = {"artifact": ["slow-*.whl", "dist/idle.jar", "plugins"]}


@pytest.mark.engine
class TestAfterARealRun:
    def test_native_code_that_loaded_in_no_cell_is_refused(self, tested):
        outcome = call(tested, "signoff")
        assert kinds(outcome) == {"artifact"}
        assert sorted(line.split()[0] for line in details(outcome)) == [
            "dist/idle.jar",
            "dist/slow-1.0-py3-none-any.whl",
            "plugins",
        ]

    def test_the_report_does_not_call_such_a_file_tested(self, tested):
        lines = call(tested, "report", "reports", "--out", "again").stdout.splitlines()
        named = [line.split()[1].partition("-")[0] for line in lines if line.startswith("Tested ")]
        assert named == ["pure", "used"]
        assert "No cell loaded the native code of idle.jar." in lines

    def test_it_is_refused_without_the_files_and_after_merging(self, tested):
        shutil.rmtree(tested / "dist")
        assert call(tested, "report", "reports", "--out", "merged").code == 0
        assert kinds(call(tested, "signoff", "merged")) == {"artifact"}

    def test_the_files_that_did_not_load_are_named(self, tested):
        outcome = call(tested, "signoff", *waivers(tested, NEVER_LOADED))
        signoff = record(outcome)
        (used,) = (each for each in signoff["artifacts"] if each["file"] == "used-1.0-py3-none-any.whl")
        assert (signoff["decision"], used["loaded"], used["not_loaded"]) == (
            "GO",
            ["used/a.so"],
            ["used/b.so"],
        )
        pages = [(outcome.reports / name).read_text() for name in ("signoff.html", "signoff.md")]
        assert all("used/b.so" in page and "3 waived files" in page for page in (outcome.stdout, *pages))

    def test_a_waiver_lets_a_wheel_for_another_machine_ship(self, tested):
        def sign(*entries):
            return call(
                tested, "signoff", "--artifact", "dist/*.whl", *waivers(tested, NEVER_LOADED, *entries)
            )

        assert [line.split()[0] for line in details(sign())] == [S390X]
        assert kinds(sign({"artifact": "*_s390x.whl", "expires": "2020-01-01"})) == {"artifact"}
        assert kinds(sign({"when": {}})) == {"artifact"}
        signoff = record(sign({"artifact": "*_s390x.whl"}))
        assert (signoff["decision"], signoff["waivers"][1]["artifacts"]) == ("GO", [S390X])

    def test_no_waiver_covers_another_build_of_a_tested_file(self, tested):
        rebuilt = make_wheel(tested / "elsewhere", "used", {"used/__init__.py": "# Rebuilt"})
        outcome = call(tested, "signoff", "--artifact", rebuilt, *waivers(tested, {"artifact": "*"}))
        assert ["another build" in line for line in details(outcome)] == [True]

    def test_a_go_outlasts_later_runs_and_sign_offs_but_is_not_theirs(self, tested):
        reports = tested / "reports"
        assert call(tested, "signoff", "--release", "../v1.0", *waivers(tested, NEVER_LOADED)).code == 0
        signed = (reports / "signoff.json").read_bytes()
        shutil.rmtree(reports / "signoffs")  # An earlier release of hwmatrix kept no copy.
        assert run(tested, "sandbox").code == 0
        assert not list(reports.glob("signoff.*"))
        assert call(tested, "signoff").code == 1
        assert call(tested, "signoff", "--release", "v1.1", *waivers(tested, NEVER_LOADED)).code == 0
        first, second = sorted(reports.glob("signoffs/*/signoff.json"))
        assert (first.read_bytes(), json.loads(second.read_bytes())["release"]) == (signed, "v1.1")
        assert first.with_name("signoff.html").is_file()


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({}, "either `when`"),
        ({"artifact": "*.whl", "when": {}}, "either `when`"),
        ({"artifact": "*.whl", "verdict": "fail"}, "no `verdict`"),
    ],
)
def test_a_waiver_is_for_cells_or_for_files(tmp_path, entry, complaint):
    from hwmatrix.commands.signoff.waivers import load_waivers
    from hwmatrix.errors import InputError

    waivers(tmp_path, entry)
    with pytest.raises(InputError, match=complaint):
        load_waivers(tmp_path / "waivers.yaml", tmp_path)


@pytest.mark.engine
def test_a_framework_that_no_scenario_runs_is_refused_and_plan_says_so(tmp_path):
    profiles = {"python": {"exclude": {"framework": "jvm"}}}
    write_project(tmp_path, {"s": shell("true")}, profiles=profiles, framework=["py", "jvm"])
    warning = "The matrix lists jvm, but no scenario runs it."
    plan = hwmatrix("plan", cwd=tmp_path)
    assert (plan.code, warning in plan.stderr) == (0, True)
    assert run(tmp_path, "sandbox").code == 0
    outcome = call(tmp_path, "signoff")
    assert (kinds(outcome), warning in details(outcome)[0]) == ({"untested"}, True)

    assert warning not in hwmatrix("plan", "--profile", "python", cwd=tmp_path).stderr
    assert call(tmp_path, "signoff", "--profile", "python").code == 0


@pytest.mark.parametrize(
    ("scenario", "matrix", "arguments", "is_unused"),
    [
        ({"frameworks": "*"}, {}, ["--only", "framework=py"], False),
        ({"frameworks": "*", "exclude": {"framework": "jvm"}}, {}, [], True),
        ({}, {"exclude": {"framework": "jvm"}}, [], False),
        ({}, {"framework": "py", "include": {"framework": "jvm"}}, ["--json"], True),
    ],
)
def test_only_the_matrix_and_a_profile_can_leave_a_framework_out(
    tmp_path, scenario, matrix, arguments, is_unused
):
    write_project(tmp_path, {"s": shell("true", **scenario)}, **{"framework": ["py", "jvm"], **matrix})
    outcome = hwmatrix("plan", *arguments, cwd=tmp_path)
    assert (outcome.code, "lists jvm" in outcome.stderr) == (0, is_unused)


@pytest.mark.engine
def test_a_sign_off_says_where_native_code_fell_back_and_when_it_is_gone(tmp_path):
    source = "#include <sys/random.h>\nint f(void) { return getrandom(0, 0, 0); }"
    fast = compile_c(source, tmp_path / "fast.so", "-shared", "-fPIC", target="x86_64-linux-gnu.2.28")
    make_wheel(tmp_path / "dist", "toy", {"toy/__init__.py": FALLS_BACK, "toy/fast.so": fast})
    scenarios = {"calls": python("import toy; toy.load('fast.so')")}
    write_project(tmp_path, scenarios, {"py": {"pip": "dist/*.whl"}}, os=["debian-13", "glibc-2.17"])
    assert run(tmp_path, "sandbox", "--out", "first").code == 0
    outcome = call(tmp_path, "signoff", "first")
    assert record(outcome)["artifacts"][0]["not_loaded_on"] == ["os glibc-2.17"]
    assert "With os glibc-2.17, no cell loaded" in outcome.stdout
    assert "not loaded with os glibc-2.17" in record(outcome)["support"][0]["summary"]

    make_wheel(tmp_path / "dist", "toy", {"toy/__init__.py": FALLS_BACK})
    assert run(tmp_path, "sandbox").code == 0
    assert "Your files hold no native code" in call(tmp_path, "signoff", "--baseline", "first").stdout


def test_a_checkout_that_git_refuses_is_not_taken_for_a_plain_folder(tmp_path):
    commit(write_project(tmp_path, {"s": shell("true")}))
    outcome = hwmatrix(
        "signoff", cwd=tmp_path, env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "HOME": "/nowhere"}
    )
    assert (outcome.code, "git refuses to read this checkout" in outcome.stderr) == (2, True), outcome


def test_a_stand_in_is_not_reported_as_the_cpu_that_qemu_cannot_emulate():
    from hwmatrix.analysis.provenance import _as_emulated
    from hwmatrix.results import CellResult

    def as_emulated(cpu):
        return _as_emulated(CellResult(id="s", scenario="s", axes={"cpu": cpu}, verdict="pass"))

    assert as_emulated("Haswell") == "Haswell"
    assert as_emulated("Skylake-Server").startswith("a stand-in without avx512bw")
