"""A GO is about one release: its commit, its inputs, its artifacts and its age.

Real runs come first. Where the cells do not matter, the results are made up.
"""

import hashlib
import json
import shutil
import subprocess
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from reporting import call, call_on, make_results, name, save, small_project
from support import hwmatrix, make_wheel, run, shell, write_files, write_project

from hwmatrix import api
from hwmatrix.base.progress import Progress
from hwmatrix.isa.cpu import parse_cpu

OLD, NEW = name("Nehalem"), name("Haswell")
WHEEL = "dist/mylib-1.0-py3-none-any.whl"
MAC_WHEEL = "dist/mylib-1.0-cp311-cp311-macosx_11_0_arm64.whl"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=60).stdout


def commit(folder):
    write_files(folder, {".gitignore": "dist\nreports\nshards\npart-*\n"})
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", "A change")
    return git(folder, "rev-parse", "HEAD").strip()


def build(folder, code="first", **options):
    return make_wheel(folder / "dist", "mylib", {"mylib.py": f"BUILD = '{code}'"}, **options)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def record(outcome):
    signoff = json.loads((outcome.reports / "signoff.json").read_bytes())
    assert (outcome.code, signoff["decision"]) == ((1, "NO-GO") if signoff["reasons"] else (0, "GO"))
    return signoff


def kinds(outcome):
    return {reason["kind"] for reason in record(outcome)["reasons"]}


@pytest.fixture(scope="module")
def tested_once(tmp_path_factory):
    """A committed project, with a wheel that ran in two cells and one that fits no cell."""
    folder = tmp_path_factory.mktemp("release")
    suite = {"suite": {"runner": "pytest", "paths": ["../../tests"]}}
    scenarios = {"imports": shell("python -c 'import mylib'"), "suite": suite}
    write_project(folder, scenarios, {"py": {"pip": ["dist/*.whl", "pytest"]}})
    files = {"tests/test_it.py": "import mylib\ndef test_it(): assert mylib.BUILD", "README": "Hello"}
    write_files(
        folder, files | {"matrix.lock": '{"version": 1, "layers": {}}', "waivers.yaml": "waivers: []"}
    )
    build(folder)
    build(folder, tag="cp311-cp311-macosx_11_0_arm64")
    commit(folder)
    outcome = run(folder, "sandbox")
    assert outcome.code == 0, outcome
    return folder


@pytest.fixture
def tested(tested_once, tmp_path):
    return shutil.copytree(tested_once, tmp_path / "elsewhere")


@pytest.mark.engine
class TestAfterARealRun:
    def test_go_names_the_release_its_commit_and_each_artifact(self, tested):
        outcome = call(tested, "signoff", "--release", "v1.0", "--artifact", WHEEL, "--max-age", "1")
        signoff, head = record(outcome), git(tested, "rev-parse", "HEAD").strip()
        assert (signoff["decision"], signoff["release"], signoff["commit"]) == ("GO", "v1.0", head)
        cells = ["imports__py__host__py3.11", "suite__py__host__py3.11"]
        assert [(each["path"], each["sha256"], each["cells"]) for each in signoff["artifacts"]] == [
            (MAC_WHEEL, sha256(tested / MAC_WHEEL), []),
            (WHEEL, sha256(tested / WHEEL), cells),
        ]
        page = (outcome.reports / "signoff.html").read_text()
        assert all(fact in page for fact in ("v1.0", head, WHEEL, sha256(tested / WHEEL), *cells))
        assert sha256(tested / WHEEL) in (outcome.reports / "signoff.md").read_text()

    def test_the_results_name_the_wheel(self, tested):
        cell = json.loads((tested / "reports" / "results.json").read_bytes())["cells"][0]
        package = cell["resolved"]["mylib"]
        assert (f"dist/{package['file']}", package["path"]) == (WHEEL, WHEEL)

    def test_a_wheel_that_no_cell_tested_is_listed_and_cannot_be_signed(self, tested):
        outcome = call(tested, "signoff")
        assert (kinds(outcome), f"No cell tested {MAC_WHEEL}." in outcome.stdout) == (set(), True)
        assert kinds(call(tested, "signoff", "--artifact", "dist/*.whl")) == {"artifact"}

    def test_another_commit(self, tested):
        commit(tested)
        assert kinds(call(tested, "signoff")) == {"commit"}

    def test_an_uncommitted_change_unless_it_is_to_the_waivers(self, tested):
        write_files(tested, {"waivers.yaml": "# None yet.\nwaivers: []"})
        assert kinds(call(tested, "signoff", "--waivers", "waivers.yaml")) == set()
        write_files(tested, {"README": "Changed"})
        outcome = call(tested, "signoff", "--waivers", "waivers.yaml")
        assert (kinds(outcome), "README differs from the commit" in outcome.stdout) == ({"commit"}, True)

    def test_a_run_with_uncommitted_changes_though_they_were_undone(self, tested):
        write_files(tested, {"README": "Changed"})
        assert run(tested, "sandbox").code == 0
        git(tested, "checkout", "README")
        assert kinds(call(tested, "signoff")) == {"commit"}

    def test_a_rebuilt_wheel_until_it_is_tested_too(self, tested):
        build(tested, "second")
        outcome = call(tested, "signoff")
        assert (kinds(outcome), f"{WHEEL} was rebuilt" in outcome.stdout) == ({"inputs"}, True)
        assert kinds(call(tested, "signoff", "--artifact", WHEEL)) == {"inputs", "artifact"}
        assert run(tested, "sandbox").code == 0
        assert kinds(call(tested, "signoff", "--artifact", WHEEL)) == set()

    def test_a_wheel_that_was_replaced_by_another_version(self, tested):
        (tested / WHEEL).unlink()
        build(tested, version="1.1")
        assert kinds(call(tested, "signoff")) == {"inputs"}

    @pytest.mark.parametrize(
        ("tag", "expected"), [("cp311-cp311-linux_x86_64", {"inputs"}), ("cp311-cp311-win_amd64", set())]
    )
    def test_a_new_wheel_refuses_only_if_a_cell_might_install_it(self, tested, tag, expected):
        wheel = build(tested, tag=tag)
        outcome = call(tested, "signoff")
        assert (kinds(outcome), wheel.name in " ".join(record(outcome)["notes"])) == (expected, True)

    @pytest.mark.parametrize(
        ("file", "named"),
        [("tests/conftest.py", "tests"), ("scenarios/imports/data.txt", "scenarios/imports")],
    )
    def test_a_file_that_git_does_not_track(self, tested, file, named):
        write_files(tested, {file: "new = 1"})
        outcome = call(tested, "signoff")
        assert (kinds(outcome) - {"matrix"}, f"{named} has changed" in outcome.stdout) == ({"inputs"}, True)

    def test_the_lock_counts_for_what_it_says(self, tested):
        shutil.rmtree(tested / ".git")
        write_files(tested, {"matrix.lock": b'\xef\xbb\xbf{\r\n"version": 1\r\n}'})
        assert kinds(call(tested, "signoff")) == set()
        layers = {"py": {"request": "", "pins": {"pypi:six": "1.0"}, "hashes": {}}}
        write_files(tested, {"matrix.lock": json.dumps({"layers": layers})})
        assert kinds(call(tested, "signoff")) == {"inputs"}

    def test_a_job_with_the_checkout_and_the_results_but_no_wheels(self, tested):
        shutil.move(tested / "dist", tested.parent / "download")
        outcome = call(tested, "signoff")
        assert kinds(outcome) == set()
        assert f"not compared with what was tested: {WHEEL}." in outcome.stdout
        assert f"No cell tested {MAC_WHEEL}." in outcome.stdout

        downloaded = tested.parent / "download" / WHEEL.removeprefix("dist/")
        outcome = call(tested, "signoff", "--artifact", downloaded)
        assert (kinds(outcome), "not compared" in outcome.stdout) == (set(), False)
        other = build(tested.parent, "second")
        outcome = call(tested, "signoff", "--artifact", downloaded, "--artifact", other)
        assert (kinds(outcome), "ran another build of it" in outcome.stdout) == ({"artifact"}, True)

    def test_tested_bytes_under_the_name_of_another_platform(self, tested):
        renamed = shutil.copy(tested / WHEEL, tested.parent / "mylib-1.0-py3-none-linux_aarch64.whl")
        assert kinds(call(tested, "signoff", "--artifact", renamed)) == {"artifact"}

    def test_a_wheel_is_not_tested_by_cells_that_ended_in_an_error(self, tested):
        results = json.loads((tested / "reports" / "results.json").read_bytes())
        results["cells"] = [cell | {"verdict": "error"} for cell in results["cells"]]
        assert "artifact" in kinds(call_on(tested, "signoff", [results], "--artifact", WHEEL))

    def test_a_folder_that_git_does_not_know_says_so(self, tested):
        shutil.rmtree(tested / ".git")
        outcome = call(tested, "signoff")
        assert (kinds(outcome), "git does not know this folder" in outcome.stdout) == (set(), True)

    def test_results_from_outside_git(self, tested):
        shutil.rmtree(tested / ".git")
        assert run(tested, "sandbox").code == 0
        outcome = call(tested, "signoff")
        assert (kinds(outcome), "cannot prove which commit" in outcome.stdout) == (set(), True)
        shutil.move(tested / "tests", tested.parent)
        assert kinds(call(tested, "signoff")) == {"inputs"}
        shutil.move(tested.parent / "tests", tested)
        commit(tested)
        assert kinds(call(tested, "signoff")) == {"commit"}

    def test_shards_whose_tests_differed_also_once_merged(self, tested):
        write_files(tested, {"tests/conftest.py": ""})
        assert run(tested, "sandbox", "--shard", "2/2", "--out", "shards/2").code == 0
        (tested / "tests" / "conftest.py").unlink()
        assert run(tested, "sandbox", "--shard", "1/2", "--out", "shards/1").code == 0
        assert call(tested, "report", "shards").code == 0
        assert kinds(call(tested, "signoff")) == {"inputs"}


@pytest.mark.engine
def test_a_rebuilt_jar_or_one_more(tmp_path):
    def jar(file, text):
        with zipfile.ZipFile(tmp_path / file, "w") as archive:
            archive.writestr(zipfile.ZipInfo("build.txt"), text)

    write_project(tmp_path, {"starts": shell("true")}, {"py": {"jars": ["*.jar"]}}, jdk=8)
    jar("lib.jar", "first")
    assert run(tmp_path, "sandbox").code == 0
    assert kinds(call(tmp_path, "signoff", "--artifact", "lib.jar")) == set()
    jar("extra.jar", "more")
    assert kinds(call(tmp_path, "signoff")) == {"inputs"}
    (tmp_path / "extra.jar").unlink()
    jar("lib.jar", "second")
    assert kinds(call(tmp_path, "signoff")) == {"inputs"}


@pytest.mark.engine
@pytest.mark.parametrize("changed", ["image/Dockerfile", "image/etc/app.conf", "image/setup.sh", "cpu.txt"])
def test_a_dockerfile_what_it_copies_and_a_cpu_file_are_inputs(tmp_path, changed):
    """With no Docker the cell is unavailable, but the run records its inputs all the same."""
    files = {
        "image/Dockerfile": 'FROM scratch\nCOPY --chmod=644 \\\n  etc /etc/\nadd ["setup.sh", "/"]\n',
        "image/etc/app.conf": "a",
        "image/setup.sh": "b",
        "cpu.txt": parse_cpu("Nehalem").cpuinfo(1),
    }
    write_files(tmp_path, files)
    write_project(tmp_path, {"one": shell("true")}, os="dockerfile:image/Dockerfile", cpu="./cpu.txt")
    run(tmp_path, "sandbox", env={"DOCKER_HOST": f"unix://{tmp_path}/no-daemon"})
    assert "inputs" not in kinds(call(tmp_path, "signoff"))
    write_files(tmp_path, {changed: parse_cpu("Haswell").cpuinfo(1)})
    assert "inputs" in kinds(call(tmp_path, "signoff"))


@pytest.mark.engine
def test_an_input_that_was_edited_during_the_run_and_restored_after_it(tmp_path, monkeypatch):
    write_project(tmp_path, {"one": shell("true", files={"data": "first"})})
    data = tmp_path / "scenarios" / "one" / "data"
    monkeypatch.setattr(Progress, "begin", lambda *_: data.write_text("second"))
    api.run(tmp_path / "matrix.yaml", engine="sandbox", out=tmp_path / "reports", cache=False)
    data.write_text("first")
    outcome = call(tmp_path, "signoff")
    assert (kinds(outcome), "changed during the run" in outcome.stdout) == ({"inputs"}, True)


def test_a_rebuilt_wheel_that_no_glob_of_a_recipe_names(tmp_path):
    """A requirement such as `name @ file://…` brings a file that only the results name."""
    wheel = {
        "version": "1.0",
        "sha256": sha256(build(small_project(tmp_path))),
        "layer": "other",
        "path": WHEEL,
    }
    results = make_results(tmp_path, {NEW: {"resolved": {"mylib": wheel}}})
    assert kinds(call_on(tmp_path, "signoff", [results])) == set()
    build(tmp_path, "second")
    assert kinds(call_on(tmp_path, "signoff", [results])) == {"inputs"}


def test_shards_of_different_commits(tmp_path):
    small_project(tmp_path)
    parts = [make_results(tmp_path, shard="1/2"), make_results(tmp_path, shard="2/2", night=1)]
    assert kinds(call_on(tmp_path, "signoff", parts)) == {"commit"}


@pytest.mark.parametrize(
    "second",
    [{"sha256": "2" * 64}, {"sha256": "2" * 64, "version": "1.1", "path": "dist/mylib-1.1-py3-none-any.whl"}],
)
def test_shards_that_tested_different_builds_in_different_layers(tmp_path, second):
    small_project(tmp_path, cpu="Haswell", python=["3.11", "3.12"])
    wheel = {"version": "1.0", "sha256": "1" * 64, "layer": "py for Python 3.11", "path": WHEEL}
    changes = {
        NEW: {"resolved": {"mylib": wheel}},
        name("Haswell", "3.12"): {"resolved": {"mylib": wheel | second | {"layer": "py for Python 3.12"}}},
    }
    parts = [make_results(tmp_path, changes, shard=shard) for shard in ("1/2", "2/2")]
    assert kinds(call_on(tmp_path, "signoff", parts)) == {"packages"}
    assert call_on(tmp_path, "report", parts).code == 3
    assert kinds(call(tmp_path, "signoff")) == {"packages"}


@pytest.mark.parametrize(("hours", "expected"), [(11, set()), (13, {"age"}), (-48, {"age"})])
def test_the_oldest_shard_decides_the_age_also_once_merged(tmp_path, hours, expected):
    small_project(tmp_path)
    parts = [
        make_results(tmp_path, shard=shard) | {"started": str(datetime.now(UTC) - timedelta(hours=age))}
        for shard, age in (("1/2", 0), ("2/2", hours))
    ]
    call_on(tmp_path, "report", parts)
    assert kinds(call(tmp_path, "signoff", "--max-age", "0.5")) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--artifact", "gone.whl"], "cannot read gone.whl"),
        (["--artifact", "dist/*.whl"], "cannot read dist/*.whl"),
        (["--artifact", "scenarios"], "is not a file"),
        (["--artifact", "a.whl", "b.whl"], "repeat --artifact"),
        (["--max-age", "nan"], "number of days"),
        (["--max-age", "-1"], "number of days"),
        (["--release", " "], "give a name"),
    ],
)
def test_bad_input(tmp_path, arguments, cause):
    save(tmp_path / "reports" / "results.json", make_results(small_project(tmp_path)))
    outcome = hwmatrix("signoff", *arguments, cwd=tmp_path)
    assert (outcome.code, cause in outcome.stderr) == (2, True), outcome


def waive(project, results, when, *arguments, **keys):
    waiver = {"when": when, "reason": "Agreed.", "owner": "runtime team", "expires": "2099-01-01", **keys}
    write_files(project, {"waivers.yaml": {"waivers": [waiver]}})
    return call_on(project, "signoff", [results], "--waivers", "waivers.yaml", *arguments)


@pytest.mark.parametrize(
    ("label", "proven", "cpu", "expected"),
    [
        ("host", "Nehalem", {"lacks": "avx"}, set()),
        ("host", "Nehalem", {"has": "avx"}, {"fail"}),
        ("host", "Haswell", {"lacks": "avx"}, {"fail"}),
        ("host", "Haswell", {"has": "avx"}, set()),
        ("host", "Haswell", {"has": "sse2", "lacks": "avx512f"}, set()),
        ("host", "Haswell", "host", set()),
        ("host", None, {"has": "sse2"}, {"fail"}),
        ("Nehalem", "Haswell", {"lacks": "avx"}, {"fail"}),
        ("Nehalem", "Haswell", "Nehalem", {"fail"}),
    ],
)
def test_a_waivers_cpu_is_held_against_the_proof(tmp_path, label, proven, cpu, expected):
    proof = {"cpu": {"cpuid": " ".join(parse_cpu(proven).features)}} if proven else {}
    results = make_results(
        small_project(tmp_path, cpu=label), {name(label): {"verdict": "fail", "proof": proof}}
    )
    assert kinds(waive(tmp_path, results, {"cpu": cpu})) == expected


def test_a_cell_that_could_not_run_is_waived_by_its_model(tmp_path):
    results = make_results(small_project(tmp_path), {NEW: {"verdict": "unavailable", "proof": {}}})
    assert kinds(waive(tmp_path, results, {"cpu": {"has": "avx2"}})) == set()


def test_an_error_is_waived_only_by_name(tmp_path):
    results = make_results(small_project(tmp_path), {OLD: "error"})
    assert kinds(waive(tmp_path, results, {"cpu": "Nehalem"})) == {"untested"}
    assert kinds(waive(tmp_path, results, {"cpu": "Nehalem"}, verdict="error")) == set()


@pytest.mark.parametrize("verdict", ["error", "unavailable"])
def test_no_waiver_covers_a_profile_that_did_not_run_beside_cells_that_did(tmp_path, verdict):
    changes = {name("Nehalem", python): verdict for python in ("3.10", "3.11", "3.12")}
    results = make_results(small_project(tmp_path), changes)
    assert kinds(waive(tmp_path, results, {}, "--profile", "old", verdict=verdict)) == {"untested"}


@pytest.mark.parametrize("lost", ["one__py@2", "two__py@1"])
def test_no_waiver_covers_a_scenario_that_never_ran_on_a_framework(tmp_path, lost):
    write_project(tmp_path, {"one": shell("true"), "two": shell("true")}, framework=["py@1", "py@2"])
    results = make_results(tmp_path, {f"{lost}__host__py3.11": "unavailable"})
    assert kinds(waive(tmp_path, results, {}, verdict="unavailable")) == {"untested"}


def test_no_waiver_covers_a_cell_that_ran_for_the_last_release(tmp_path):
    baseline = save(tmp_path / "last.json", make_results(small_project(tmp_path)))
    results = make_results(tmp_path, {OLD: "unavailable"})
    outcome = waive(tmp_path, results, {}, "--baseline", baseline, verdict="unavailable")
    assert [(each["kind"], each["cells"]) for each in record(outcome)["reasons"]] == [("untested", [OLD])]


def test_the_support_table_lists_only_the_combinations_that_ran(tmp_path):
    small_project(tmp_path, exclude=[{"cpu": "Nehalem", "python": "3.12"}])
    outcome = call_on(tmp_path, "signoff", [make_results(tmp_path)])
    (row,) = record(outcome)["support"]
    assert "3.10 to 3.12" not in row["summary"]
    assert [(group["cpu"], group["python"]) for group in row["combinations"]] == [
        (["Nehalem", "Haswell"], ["3.10", "3.11"]),
        (["Haswell"], ["3.12"]),
    ]
    assert "only in the combinations listed" in (outcome.reports / "support.md").read_text()
