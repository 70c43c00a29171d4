"""`apt` in a recipe."""

import json

import pytest
from roots import tar_bytes
from support import hwmatrix, link_cache, planned, python, run, shell, write_project

from hwmatrix.errors import InputError
from hwmatrix.layers.fetch.apt import _alternatives

FINDS_THEM = """
    import ctypes, ctypes.util, subprocess
    for name in ("gomp", "blas"):
        ctypes.CDLL(ctypes.util.find_library(name) or "not found")
    assert subprocess.check_output(["jq", "-n", "1+1"]) == b"2\\n"
"""


@pytest.mark.parametrize(
    "entry", ["libgomp1 libgl1", "libgomp1,libgl1", "-o", "?essential", "./a.deb", "jq-", ""]
)
def test_an_entry_is_one_package(entry, tmp_path):
    write_project(tmp_path, {"s": shell("true")}, {"py": {"pip": [], "apt": [entry]}})
    with pytest.raises(InputError, match="is not one Debian package"):
        planned(tmp_path)


def test_alternatives_are_read_from_an_install_script():
    script = """
        # update-alternatives --install /no no /never 1
        update-alternatives --quiet --install /usr/lib/libblas.so.3 blas "/usr/lib/open/libblas.so.3" 100 \\
            --slave /usr/lib/libcblas.so.3 cblas /usr/lib/open/libcblas.so.3
        update-alternatives --install /usr/bin/$name $name /usr/bin/other 5
    """
    assert list(_alternatives(script)) == [
        (100, "/usr/lib/libblas.so.3", "/usr/lib/open/libblas.so.3"),
        (100, "/usr/lib/libcblas.so.3", "/usr/lib/open/libcblas.so.3"),
    ]


@pytest.mark.engine
def test_a_system_that_is_not_debians_refuses_it(tiny_root, tmp_path):
    systems = ["glibc-2.28", "rootfs:root.tar"]
    write_project(tmp_path, {"s": shell("true")}, {"py": {"apt": ["libgomp1"]}}, os=systems)
    (tmp_path / "root.tar").write_bytes(tar_bytes(tiny_root))
    for system, cell in zip(systems, run(tmp_path, "sandbox").cells, strict=True):
        assert (cell["verdict"], f"would not be true of {system}" in cell["reason"]) == ("error", True), cell
        assert f'{{os: "{system}", framework: "py"}}' in cell["reason"]


@pytest.mark.engine
@pytest.mark.slow
def test_added_packages_are_found_recorded_and_locked(tmp_path):
    frameworks = {"py": {"pip": [], "apt": ["libgomp1", "libblas3", "jq"]}, "bare": {"pip": []}}
    scenario = python(FINDS_THEM, frameworks="*")
    write_project(tmp_path, {"s": scenario}, frameworks, framework=[*frameworks], cpu=["host", "cortex-a72"])
    outcome = run(tmp_path, "sandbox", timeout=1800)
    assert [cell["verdict"] for cell in outcome.cells] == ["pass", "pass", "fail", "fail"], outcome
    resolved = outcome.cell("s", framework="py", cpu="cortex-a72")["resolved"]
    assert resolved["libgomp1"]["file"].endswith("_arm64.deb")
    assert ("libonig5" in resolved, "libc6" in resolved) == (True, False)

    assert hwmatrix("lock", "--only", "cpu=host", cwd=tmp_path).code == 0
    lock = json.loads((tmp_path / "matrix.lock").read_text())
    entry = lock["layers"]["debian-13 with jq, libblas3, libgomp1"]
    assert (entry["pins"]["apt:jq"], "debian" in entry["hashes"]) == (resolved["jq"]["version"], False)
    selection = ("--only", "cpu=host", "--only", "framework=py")
    elsewhere = {"HWMATRIX_CACHE": str(link_cache(tmp_path / "cache", without="system-*"))}
    assert run(tmp_path, "sandbox", *selection, env=elsewhere).code == 0
    entry["pins"]["apt:jq"] = "0.1-1"
    (tmp_path / "matrix.lock").write_text(json.dumps(lock))
    reason = run(tmp_path, "sandbox", *selection).cell("s")["reason"]
    assert ("has no version 0.1-1 of jq" in reason, "lock --upgrade" in reason) == (True, True), reason


@pytest.mark.engine
@pytest.mark.slow
def test_libgl_comes_with_all_that_it_needs_on_both_engines(engine, tmp_path):
    scenario = python("import ctypes; ctypes.CDLL('libGL.so.1'); ctypes.CDLL('libGLX_mesa.so.0')")
    write_project(tmp_path, {"s": scenario}, {"py": {"pip": [], "apt": ["libgl1"]}}, os="debian-12")
    outcome = run(tmp_path, engine, timeout=1800)
    assert outcome.code == 0, outcome
