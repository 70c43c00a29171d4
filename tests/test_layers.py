"""Layers from real registries, from local files, and on hosts that lack a tool."""

import hashlib
import shlex
import shutil
import subprocess
import zipfile

import pytest
from support import (
    BARE,
    CHECKOUT,
    hwmatrix,
    link_cache,
    make_wheel,
    path_without,
    python,
    run,
    shell,
    write_files,
    write_project,
)

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("common_layers")]

USES_GSON = """
    package some.where;
    public class Repro {
        public static void main(String[] args) { System.out.println(new com.google.gson.Gson().toJson("é")); }
    }
"""
GSON = {"gson": {"maven": ["com.google.code.gson:gson:{version}"]}}
GSON_SCENARIO = {"frameworks": ["gson"], "run": "Repro.java", "files": {"Repro.java": USES_GSON}}


@pytest.mark.slow
def test_a_version_that_the_registry_lacks_is_an_error_of_its_cells_alone(tmp_path):
    frameworks = GSON | {"six": {"pip": ["six=={version}"]}}
    scenarios = {"jvm": GSON_SCENARIO, "py": python("import six", frameworks=["six"])}
    values = ["six@1.16.0", "six@0.0.404", "gson@2.10.1", "gson@0.0.404"]
    write_project(tmp_path, scenarios, frameworks, framework=values, jdk=[8, 99])
    outcome = run(tmp_path, "sandbox")
    assert outcome.code == 3
    passed = [cell["id"] for cell in outcome.cells if cell["verdict"] == "pass"]
    assert passed == ["jvm__gson@2.10.1__host__jdk8", "py__six@1.16.0__host__py3.11"]
    assert {cell["verdict"] for cell in outcome.cells} == {"pass", "error"}
    assert '- {framework: "gson@0.0.404"}' in outcome.cell("jvm", framework="gson@0.0.404", jdk="8")["reason"]
    assert '- {jdk: "99"}' in outcome.cell("jvm", framework="gson@2.10.1", jdk="99")["reason"]
    assert "six==0.0.404" in outcome.cell("py", framework="six@0.0.404")["reason"]
    six = outcome.cell("py", framework="six@1.16.0")["resolved"]["six"]
    assert (six["version"], six["sha256"][:16]) == ("1.16.0", "8abb2f1d86890a2d")


def test_a_local_wheel_is_chosen_by_its_tags_and_installed_again_when_it_changes(tmp_path):
    scenario = python("import mine; print(mine.WORD)", frameworks=["mine"])
    write_project(tmp_path, {"own": scenario}, {"mine": {"pip": ["dist/*.whl"]}}, framework="mine")
    assert "build it first" in run(tmp_path, "sandbox").cell("own")["reason"]
    make_wheel(tmp_path / "dist", "mine", {"mine.py": "WORD = 'wrong'"}, tag="cp39-cp39-linux_x86_64")
    for word in ("one", "two"):
        wheel = make_wheel(tmp_path / "dist", "mine", {"mine.py": f"WORD = {word!r}"})
        cell = run(tmp_path, "sandbox").cell("own")
        assert cell["output"] == f"{word}\n", cell
        assert cell["resolved"]["mine"]["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    make_wheel(tmp_path / "dist", "mine", {"mine.py": ""}, version="2.0")
    assert "several versions" in run(tmp_path, "sandbox").cell("own")["reason"]


def test_a_local_jar_is_on_the_class_path_and_a_compile_error_is_an_error(tmp_path):
    reads = 'class Repro { public static void main(String[] a) { Repro.class.getResource("/x").getPath(); } }'
    scenarios = {
        name: {"frameworks": ["mine"], "run": "Repro.java", "files": {"Repro.java": b"\xef\xbb\xbf" + code}}
        for name, code in {"reads": reads.encode(), "broken": b"class Repro { nonsense }"}.items()
    }
    write_project(tmp_path, scenarios, {"mine": {"jars": "my lib.jar"}}, framework="mine", jdk=8)
    with zipfile.ZipFile(tmp_path / "my lib.jar", "w") as jar:
        jar.writestr("x", "")
    outcome = run(tmp_path, "sandbox")
    assert (outcome.cell("reads")["verdict"], outcome.cell("broken")["verdict"]) == ("pass", "error")
    assert "Repro.java:1: error" in outcome.cell("broken")["reason"]


def test_library_path_unpacks_what_it_matches_for_the_loader_or_says_why_not(tmp_path):
    recipes = {
        "good": {"jars": "mine.jar", "library_path": ["x86/*", "*/libone.so.{version}"]},
        "unasked": {"jars": "mine.jar"},
        "none": {"jars": "mine.jar", "library_path": ["x86/*", "*.dll"]},
        "both": {"jars": "mine.jar", "library_path": "*.so"},
        "damaged": {"jars": "text.jar", "library_path": "*.so"},
    }
    scenario = shell("cat ${LD_LIBRARY_PATH:?}/*", frameworks="*")
    write_project(tmp_path, {"s": scenario}, recipes, framework=["good@1", *list(recipes)[1:]], jdk=8)
    (tmp_path / "text.jar").write_text("not a jar")
    with zipfile.ZipFile(tmp_path / "mine.jar", "w") as jar:
        for name in ("x86/", "x86/libtwo.so", "arm/libtwo.so", "../libone.so.1"):
            jar.writestr(name, f"{name} " * (name != "x86/"))
    cells = {cell["axes"]["framework"]: cell for cell in run(tmp_path, "sandbox").cells}
    assert cells["good@1"]["output"] == "../libone.so.1 x86/libtwo.so "
    assert "LD_LIBRARY_PATH: parameter not set" in cells["unasked"]["output"]
    assert "no file in its jars matches '*.dll'" in cells["none"]["reason"]
    assert "x86/libtwo.so in mine.jar, arm/libtwo.so in mine.jar" in cells["both"]["reason"]
    assert "one of its jars is damaged" in cells["damaged"]["reason"]


@pytest.mark.slow
def test_maven_is_fetched_where_the_host_has_none(tmp_path):
    write_project(tmp_path, {"jvm": GSON_SCENARIO}, GSON, framework="gson@2.10.1", jdk=21)
    home = tmp_path / "home"  # An empty local repository, so that it really downloads.
    env = {
        "PATH": path_without(tmp_path / "bin", "mvn", "java", "javac"),
        "HWMATRIX_CACHE": str(link_cache(tmp_path / "cache", without="jars-* maven-* classes-*")),
        "MAVEN_OPTS": f"-Dmaven.repo.local={home}",
    }
    outcome = run(tmp_path, "sandbox", env=env)
    assert outcome.cell("jvm")["output"] == '"é"\n', outcome
    assert "Built Maven" in outcome.stdout


@pytest.mark.slow
def test_without_mmdebstrap_the_debian_image_serves(debian_image, avx_program, tmp_path):
    scenario = shell("test -e /var/lib/dpkg/status && ./avx", files={"avx": avx_program})
    write_project(tmp_path, {"avx": scenario}, cpu=["Nehalem", "SandyBridge"])
    env = {
        "PATH": path_without(tmp_path / "bin", "mmdebstrap"),
        "HWMATRIX_CACHE": str(link_cache(tmp_path / "cache", without="system-* qemu-* common-*")),
    }
    for engine in ("docker", "sandbox"):
        outcome = run(tmp_path, engine, "--mask", "qemu", env=env)
        seen = [(cell["verdict"], cell["signal"]) for cell in outcome.cells]
        assert seen == [("fail", "SIGILL"), ("pass", None)], outcome


@pytest.mark.slow
def test_the_users_own_image_and_dockerfile(debian_image, tmp_path):
    write_files(
        tmp_path, {"own/Dockerfile": "FROM debian:trixie\nENV OWN=set\nCOPY note /\n", "own/note": "noted"}
    )
    scenario = shell("echo $OWN; cat /note 2>/dev/null; true")
    write_project(tmp_path, {"s": scenario}, os=["dockerfile:own/Dockerfile", "image:debian:trixie"])
    outcome = run(tmp_path, "docker", env={"HWMATRIX_CACHE": str(link_cache(tmp_path / "cache"))})
    assert [cell["output"] for cell in outcome.cells] == ["set\nnoted", "\n"], outcome
    write_project(tmp_path, {"s": scenario}, os="dockerfile:own/Dockerfile")
    without_docker = run(tmp_path, "sandbox", env={"DOCKER_HOST": f"unix://{tmp_path}/no.sock"})
    assert {cell["verdict"] for cell in without_docker.cells} == {"unavailable"}


# The tests' own daemon has no network, so the image carries the packages that its apt will be asked for.
OWN_REPOSITORY = """
    mkdir /repository && cd /repository
    apt-get -qq -o APT::Sandbox::User=root download qemu-user tzdata tzdata-legacy netbase
    for deb in *.deb; do
        mv "$deb" "${deb%%_*}.deb" && deb=${deb%%_*}.deb
        dpkg-deb --field "$deb"
        printf 'Filename: %s\\nSize: %s\\n' "$deb" "$(stat -c %s "$deb")"
        printf 'SHA256: %.64s\\n\\n' "$(sha256sum "$deb")"
    done > Packages
    rm -f /etc/apt/sources.list.d/*
    echo 'deb [trusted=yes] copy:/repository ./' > /etc/apt/sources.list
"""


@pytest.fixture(scope="module")
def debian_image(docker_client, tmp_path_factory):
    """A local image under the official one's name, unless the daemon has that already."""
    if docker_client.images.list("debian:trixie"):
        yield
        return
    archive = tmp_path_factory.mktemp("debian") / "root.tar"
    hook = f'--customize-hook=chroot "$1" sh -ec {shlex.quote(OWN_REPOSITORY)}'
    subprocess.run(
        ["mmdebstrap", "--quiet", "--variant=apt", hook, "trixie", archive], check=True, timeout=900
    )
    docker_client.api.import_image_from_file(str(archive), repository="debian", tag="trixie")
    yield
    docker_client.images.remove("debian:trixie")


@pytest.mark.slow
def test_editing_a_dockerfile_builds_its_image_again(tmp_path):
    write_project(tmp_path, {"reads": shell("cat /note")}, BARE)
    shutil.copytree(CHECKOUT / "dockerfiles", tmp_path / "dockerfiles")
    original = (tmp_path / "dockerfiles" / "python.Dockerfile").read_text()
    for line, verdict, shown in (("RUN echo one > /note", "pass", "one\n"), ("RUN false", "error", "")):
        write_files(tmp_path, {"dockerfiles/python.Dockerfile": f"{original}{line}\n"})
        cell = run(tmp_path, "docker").cell("reads")
        assert (cell["verdict"], cell["output"]) == (verdict, shown), cell


def test_the_default_engine_is_the_sandbox_where_no_daemon_answers(tmp_path):
    write_project(tmp_path, {"quiet": shell("true")})
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    assert "on the sandbox engine" in hwmatrix("run", cwd=tmp_path, env=nowhere).stdout
    refused = run(tmp_path, "docker", env=nowhere)
    assert (refused.code, "no Docker daemon answers" in refused.stderr) == (3, True)
    assert "on the docker engine" in hwmatrix("run", cwd=tmp_path).stdout


def test_a_remote_daemon_is_refused_before_any_contact(tmp_path):
    write_project(tmp_path, {"quiet": shell("true")})
    refused = run(tmp_path, "docker", env={"DOCKER_HOST": "tcp://docker.invalid:2375"})
    assert (refused.code, "remote daemon" in refused.stderr) == (3, True)
