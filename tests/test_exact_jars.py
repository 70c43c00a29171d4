"""A cell runs exactly the jars that the matrix names, whatever the host's settings and the cache hold."""

import pytest
from staging import jvm_project, make_jar, own_maven_repository, publish_jar, rerun, serving, sha256
from support import hwmatrix, shell, write_files, write_project

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("cache")]

MINE = "staged.example:mine"
NEEDS_HELPER = """
    <properties><helper.version>1.0</helper.version></properties>
    <dependencies><dependency>
      <groupId>staged.example</groupId><artifactId>helper</artifactId><version>${helper.version}</version>
    </dependency></dependencies>
"""


def settings(url, properties=""):
    return f"""
        <settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
          <servers><server>
            <id>staging</id><username>user</username><password>${{staging.password}}</password>
          </server></servers>
          <profiles><profile>
            <id>candidate</id>
            <properties>{properties}</properties>
            <repositories><repository><id>staging</id><url>{url}</url></repository></repositories>
          </profile></profiles>
        </settings>
    """


@pytest.fixture
def local(tmp_path, monkeypatch):
    repository = own_maven_repository(tmp_path / "m2")
    monkeypatch.setenv("MAVEN_OPTS", f"-Dmaven.repo.local={repository}")
    return repository


def test_two_builds_of_a_jar_are_an_error_and_different_jars_are_not(tmp_path):
    jars = {
        "versions": {"mine-1.0.jar": "a/A", "mine-1.1-SNAPSHOT.jar": "a/B"},
        "shaded": {"mine-1.0.jar": "a/A b/B", "original-mine-1.0.jar": "a/A"},
        "unversioned": {"mine.jar": "a/A", "mine-all.jar": "a/A b/B"},
        "folders": {"new/mine.jar": "a/A", "old/mine.jar": "a/A a/B"},
        "lib": {
            "mine-1.0.jar": "a/A",
            "mine-1.0-tests.jar": "a/ATest",
            "mine-1.0-linux-x86_64.jar": "",
            "mine-core-1.0.jar": "a/Core",
            "annotations-13.0.jar": "j/N",
            "annotations-4.1.jar": "k/N",
            "commons-logging-1.2.jar": "l/Log",
            "jcl-over-slf4j-2.0.jar": "l/Log",
            "x/core.jar": "x/X",
            "y/core.jar": "y/Y",
        },
    }
    for folder, contents in jars.items():
        for name, classes in contents.items():
            make_jar(tmp_path / folder / name, *(f"{each}.class" for each in classes.split()))
    recipes = {name: {"jars": f"{name}/**/*.jar"} for name in jars}
    write_project(tmp_path, {"s": shell("true", frameworks="*")}, recipes, framework=list(jars), jdk=8)
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
    for folder in jars.keys() - {"lib"}:
        cell = outcome.cell("s", framework=folder)
        assert cell["verdict"] == "error", folder
        assert all(f"{folder}/{name}" in cell["reason"] for name in jars[folder])
    resolved = outcome.cell("s", framework="lib")["resolved"].values()
    tested = {package["path"]: package["sha256"] for package in resolved if package["path"]}
    assert tested == {f"lib/{name}": sha256(tmp_path / "lib" / name) for name in jars["lib"]}


def test_a_local_jar_must_have_the_version_of_the_label(tmp_path):
    make_jar(tmp_path / "mine-1.0.jar")
    jvm_project(tmp_path, {"jars": "*.jar"}, "mine@2.0")
    assert "labelled mine@2.0, but its recipe installs mine 1.0" in rerun(tmp_path)["reason"]


def test_no_property_changes_the_jars_and_one_installed_again_is_noticed(tmp_path, local):
    """The cache lies below the project, where Maven would find the project's .mvn folder."""
    for version in ("1.0", "2.0"):
        publish_jar(local, "helper", version)
    jvm_project(tmp_path, {"maven": f"{MINE}:1.0"})
    files = {
        ".mvn/maven.config": "-Dhelper.version=2.0 -s .mvn/settings.xml -Pcandidate",
        ".mvn/settings.xml": settings(tmp_path.as_uri(), "<excludeTransitive>true</excludeTransitive>"),
    }
    write_files(tmp_path, files)
    for word in ("one", "two"):
        jar = publish_jar(local, "mine", word=word, pom=NEEDS_HELPER)
        resolved = rerun(tmp_path, JAVA_TOOL_OPTIONS="-DexcludeArtifactIds=helper")["resolved"]
        assert resolved["staged.example:helper"]["version"] == "1.0"
        assert (resolved[MINE]["file"], resolved[MINE]["sha256"]) == (jar.name, sha256(jar))


@pytest.mark.slow
def test_a_jar_installed_again_is_noticed_and_an_unchanged_one_needs_no_maven(tmp_path, local):
    jvm_project(tmp_path, {"maven": f"{MINE}:1.0"})
    for word in ("one", "two"):
        jar = publish_jar(local, "mine", word=word)
        assert rerun(tmp_path)["resolved"][MINE]["sha256"] == sha256(jar)
    publish_jar(local, "mine", word="two")
    cell = rerun(tmp_path, JAVA_HOME=str(tmp_path / "no JDK"))
    assert (cell["cached"], cell["notes"]) == (True, [])


@pytest.mark.slow
def test_a_jar_staged_again_in_a_repository_is_fetched_again(tmp_path, local):
    jvm_project(tmp_path, {"maven": f"{MINE}:1.0"})
    with serving(tmp_path / "staging", login="user:secret") as url:
        files = {
            ".mvn/maven.config": "--settings own.xml\n-Pcandidate\n-Dstaging.password=secret",
            "own.xml": settings(url.replace("user:secret@", "")),
        }
        write_files(tmp_path, files)
        for word in ("one", "two"):
            jar = publish_jar(tmp_path / "staging", "mine", word=word)
            cell = rerun(tmp_path)
            assert cell["resolved"][MINE]["sha256"] == sha256(jar), cell["reason"]
        assert rerun(tmp_path)["cached"]
    unreachable = rerun(tmp_path)
    assert unreachable["resolved"][MINE]["sha256"] == sha256(jar)
    assert (unreachable["verdict"], "stays as last resolved" in unreachable["reason"]) == (
        "unavailable",
        True,
    )


@pytest.mark.slow
def test_mavens_own_fallback_to_an_old_list_of_versions_is_unavailable(tmp_path, local):
    jvm_project(tmp_path, {"maven": f"{MINE}:{{version}}"}, "mine@latest")
    publish_jar(local, "mine")
    versions = "<metadata><versioning><release>1.0</release></versioning></metadata>"
    with serving(tmp_path) as gone:
        files = {
            "m2/staged/example/mine/maven-metadata-staging.xml": versions,
            ".mvn/maven.config": "-s own.xml -Pcandidate",
            "own.xml": settings(gone),
        }
    write_files(tmp_path, files)
    cell = rerun(tmp_path)
    assert (cell["verdict"], "stays as last resolved" in cell["reason"]) == ("unavailable", True), cell


@pytest.mark.slow
def test_a_version_that_maven_passes_over_is_an_error(tmp_path, local):
    for version in ("1.0", "2.0"):
        publish_jar(local, "mine", version)
    jvm_project(tmp_path, {"maven": [f"{MINE}:1.0", f"{MINE}:2.0"]})
    assert f"asks for {MINE}:1.0, but Maven chose 2.0" in rerun(tmp_path)["reason"]
