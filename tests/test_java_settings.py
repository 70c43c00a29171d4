"""The translation of a build's patterns, and the choice of JUnit's parts. No build tool runs here."""

import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import planned, write_project

from hwmatrix.errors import CellError, InputError
from hwmatrix.runtimes.jvm.builds.module import java_release
from hwmatrix.runtimes.jvm.builds.surefire import select_classes, tag_expressions
from hwmatrix.runtimes.jvm.builds.testng import RunSettings, follow_suite_files
from hwmatrix.runtimes.jvm.junit_jars import missing_artifacts
from hwmatrix.runtimes.jvm.selection import ant_pattern

CLASSES = ["a/FooTest", "a/FooTest$In", "a/FooTest$InTest", "a/b/TestBar", "a/BazIT", "TopTests", "c/Helper"]
NAMES = st.lists(st.text("ab$.+[(", min_size=1, max_size=4), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("includes", "excludes", "taken"),
    [
        ([], [], "a/FooTest a/b/TestBar TopTests"),
        ([], ["**/b/**"], "a/FooTest a/FooTest$InTest TopTests"),
        (["*IT, Helper.java"], [], "a/BazIT c/Helper"),
        (["a.b.*Bar"], [], "a/b/TestBar"),
        (["**/*.java", "!a/**"], [], "TopTests c/Helper"),
        (["%regex[a/[A-Z].*IT.class]"], [], "a/BazIT"),
        (["Foo*.*"], ["FooTest#one"], "a/FooTest a/FooTest$In a/FooTest$InTest"),
    ],
)
def test_surefires_patterns(includes, excludes, taken):
    selection = select_classes(includes, excludes)
    assert [name for name in CLASSES if selection.takes_class(f"{name}.class")] == taken.split()


def test_a_method_in_one_pattern_does_not_narrow_the_others():
    pattern = "|".join(select_classes(["FooTest#one+tw?, TestBar"], []).tests)
    tests = ["a/FooTest#one", "a/FooTest#two", "a/FooTest#three", "a/b/TestBar#three"]
    assert [bool(re.fullmatch(pattern, each)) for each in tests] == [True, True, False, True]


def test_groups_become_tag_expressions():
    assert tag_expressions("a.Slow.class AND NOT b.Net, fast | ORDER") == ["a.Slow & ! b.Net", "fast | ORDER"]


@given(NAMES, NAMES)
def test_ant_patterns_keep_other_characters_literal_and_one_star_within_a_folder(folders, rest):
    top, path = "/".join(folders), "/".join([*folders, *rest])
    for glob in (path, f"{top}/", f"{top}/**", f"**/{rest[-1]}", f"**/{path}"):
        assert re.fullmatch(ant_pattern(glob), path)
    assert bool(re.fullmatch(ant_pattern(f"{top}/*"), path)) == (len(rest) == 1)


def jar(folder, version, *classes):
    path = folder / f"{len(list(folder.iterdir()))}.jar"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", f"Implementation-Version: {version}\r\n")
        for name in classes:
            archive.writestr(f"{name}.class", "")
    return path


@pytest.mark.parametrize(("platform", "jupiter"), [("1.8.2", "5.8.2"), ("6.0.1", "6.0.1")])
def test_the_runner_has_the_version_of_the_projects_junit(tmp_path, platform, jupiter):
    jars = [
        jar(tmp_path, jupiter, "org/junit/jupiter/api/Test"),
        jar(tmp_path, platform, "org/junit/platform/commons/JUnitException"),
        jar(tmp_path, "1.3.0", "org/opentest4j/TestAbortedException"),
    ]
    assert missing_artifacts(jars, None) == [
        f"org.junit.platform:junit-platform-launcher:{platform}",
        f"org.junit.platform:junit-platform-engine:{platform}",
        f"org.junit.jupiter:junit-jupiter-engine:{jupiter}",
    ]


def test_only_a_junit_that_the_vintage_engine_refuses_is_replaced(tmp_path):
    old = jar(tmp_path, "4.11", "junit/framework/TestCase")
    new = jar(
        tmp_path, "4.12", "junit/framework/TestCase", "org/junit/runners/parameterized/TestWithParameters"
    )
    assert "junit:junit:4.13.2" in missing_artifacts([old], None)
    assert "junit:junit:4.13.2" not in missing_artifacts([new], None)
    with pytest.raises(CellError, match="no jar of the framework holds JUnit"):
        missing_artifacts([jar(tmp_path, "1", "Other")], None)


def test_pytest_refuses_junits_filters(tmp_path):
    suite = {"runner": "pytest", "paths": "tests", "tags": "fast"}
    write_project(tmp_path, {"s": {"suite": suite}}, {"py": {"pip": "pytest"}})
    with pytest.raises(InputError, match=r"scenario.yaml:\d+: pytest does not take `tags`"):
        planned(tmp_path)


def test_a_java_build_names_one_tool(tmp_path):
    write_project(
        tmp_path, {"s": {"run": ["true"]}}, {"py": {"java_build": {"maven": ".", "gradle": "test"}}}
    )
    with pytest.raises(InputError, match=r"matrix.yaml:\d+: `java_build` has either `maven`"):
        planned(tmp_path)


def test_an_engine_is_added_only_for_a_framework_that_the_build_runs(tmp_path):
    jars = [
        jar(tmp_path, "", "org/testng/TestNG"),
        jar(tmp_path, "1.11.4", "org/junit/platform/commons/JUnitException"),
    ]
    assert not any("testng" in each for each in missing_artifacts(jars, []))
    for added in (None, ["testng"]):
        assert {"testng-engine", "testng"} <= {each.split(":")[1] for each in missing_artifacts(jars, added)}


@given(st.integers(5, 99), st.sampled_from(["{}", "1.{}", " {}.0.2", "[{},)", "[1.{}.0,100)"]))
def test_the_lowest_release_is_read_in_each_spelling(release, spelling):
    assert java_release(spelling.format(release)) == [release]
    assert java_release(f"${{java{release}}}") == java_release(f"(,{release}]") == []


@given(st.lists(st.text("ab$_", min_size=1, max_size=3), min_size=2, max_size=4))
def test_a_package_of_a_suite_file_has_its_subpackages_only_with_a_star(tmp_path_factory, parts):
    file, package = tmp_path_factory.mktemp("suite") / "suite.xml", ".".join(parts[:-1])
    for name, takes_below in ((package, False), (f"{package}.*", True)):
        file.write_text(f'<suite><test><packages><package name="{name}"/></packages></test></suite>')
        selection = follow_suite_files([file], RunSettings())
        assert selection.takes_class(f"{'/'.join(parts)}.class")
        assert selection.takes_class(f"{'/'.join(parts)}/A.class") == takes_below
        assert not selection.takes_class(f"x{'/'.join(parts)}.class")


ONE_CLASS = '<classes><class name="A"/></classes>'


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        (f"<test>{ONE_CLASS}</test>" * 2, "runs A more than once"),
        (
            f'<test>{ONE_CLASS}</test><test><parameter name="a" value="1"/></test>',
            "differ in their groups or",
        ),
        (f"<test><method-selectors/>{ONE_CLASS}</test>", "cannot follow <method-selectors>"),
        (f'<test junit="true">{ONE_CLASS}</test>', "cannot follow `junit`"),
        ('<suite-files><suite-file path="absent.xml"/></suite-files>', "cannot read .*absent.xml"),
        ('<suite-files><suite-file path="suite.xml"/></suite-files>', "name no class"),
        ("<test>", "cannot read .*line 1"),
    ],
)
def test_a_suite_file_that_one_run_cannot_follow_is_refused(tests, reason, tmp_path):
    (tmp_path / "suite.xml").write_text(f"<suite>{tests}</suite>")
    with pytest.raises(CellError, match=reason):
        follow_suite_files([tmp_path / "suite.xml"], RunSettings())
