"""What is tested is built from the sources as they are, and a sign-off says where that is in doubt."""

import json
import os
import shutil
import subprocess

import pytest
from reporting import call_on, make_results, name, small_project
from support import hwmatrix, shell, write_files, write_project

# Like setuptools, it keeps what it finds in build/, and rewrites a file that git tracks.
BUILD = "mkdir -p build dist; cp -n *.txt build; echo rewritten > tracked.info; cat build/* > dist/all"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, timeout=60)


def notes(outcome):
    return "\n".join(json.loads((outcome.reports / "signoff.json").read_bytes())["notes"])


@pytest.mark.engine
def test_a_build_starts_clean_and_leaves_the_checkout_clean(tmp_path):
    recipe = {"files": "dist/all", "build": ["sh", "-ec", f"git describe --tags; {BUILD}"]}
    write_project(tmp_path, {"s": shell('cat "$(find $HWMATRIX_FILES -name all | head -1)"')}, {"py": recipe})
    files = {"a.txt": "new\n", "tracked.info": "", ".gitignore": "build\ndist\nreports\n"}
    write_files(tmp_path, files | {"build/a.txt": "stale\n", "build/deleted.txt": "deleted\n"})
    for arguments in (["init"], ["add", "--all"], ["commit", "--message", "A change"], ["tag", "v1"]):
        git(tmp_path, *arguments)

    assert hwmatrix("run", "--engine", "sandbox", "--no-cache", cwd=tmp_path).cell("s")["output"] == "new\n"
    signed = hwmatrix("signoff", cwd=tmp_path)
    assert signed.code == 0, signed
    assert "commit" not in notes(signed)

    write_files(tmp_path, {"forgotten.c": ""})
    os.utime(tmp_path / "dist" / "all", (1, 1))
    doubts = notes(hwmatrix("signoff", cwd=tmp_path))
    assert "Built before this commit was made, and so perhaps from other sources: dist/all." in doubts
    assert "Not in the commit, though the build may have used them: forgotten.c." in doubts


@pytest.mark.engine
def test_a_build_follows_the_whole_checkout_wherever_that_is_moved(tmp_path):
    log, checkout = tmp_path / "builds", tmp_path / "first"
    script = f"echo >> {log}; mkdir -p dist; cat ../src/* > dist/all"
    recipes = {"py": {"files": "dist/all", "build": ["sh", "-ec", script]}}
    write_project(checkout / "ci", {"s": shell("cat $HWMATRIX_FILES/dist/all")}, recipes)
    write_files(checkout, {"src/a": "one ", ".gitignore": "dist\n"})
    for arguments in (["init"], ["add", "--all"], ["commit", "--message", "A change"]):
        git(checkout, *arguments)

    def after(files):
        write_files(checkout, files)
        cell = hwmatrix("run", "--engine", "sandbox", cwd=checkout / "ci").cell("s")
        return cell["output"], len(log.read_text())

    assert [after({}), after({})] == [("one ", 1), ("one ", 1)]
    assert after({"src/a": "two "}) == ("two ", 2)
    assert after({"src/b": "untracked"}) == ("two untracked", 3)
    checkout = checkout.rename(tmp_path / "renamed")
    assert after({}) == ("two untracked", 3)
    assert after({"src/b": "renamed"}) == ("two renamed", 4)
    checkout = shutil.copytree(checkout, tmp_path / "copied")
    assert after({"src/b": "copied"}) == ("two copied", 5)
    assert after({"src/b": "later", "ci/dist/all": "by hand"}) == ("by hand", 5)


def test_a_signoff_points_out_a_suite_that_hardly_ran(tmp_path):
    def with_tests(*outcomes):
        results = make_results(small_project(tmp_path))
        results["cells"][0]["tests"] = [{"name": f"t{n}", "outcome": each} for n, each in enumerate(outcomes)]
        return results

    mostly_skipped = with_tests("passed", "skipped", "skipped")
    assert f"{name('Nehalem', '3.10')} passed 1 test and skipped 2" in notes(
        call_on(tmp_path, "signoff", [mostly_skipped])
    )
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps(with_tests("passed", "passed")))
    outcome = call_on(tmp_path, "signoff", [with_tests("passed")], "--baseline", baseline)
    assert (outcome.code, "passed 1 test, and 2 in the baseline" in notes(outcome)) == (0, True)
    assert "min_passed" not in notes(call_on(tmp_path, "signoff", [with_tests("passed", "skipped")]))
    assert "No test of the suite" in notes(call_on(tmp_path, "signoff", [with_tests("failed")]))
    assert "No test of" not in notes(call_on(tmp_path, "signoff", [with_tests("failed", "passed")]))
