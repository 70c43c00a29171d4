"""Tests for TestNG, ScalaTest, Spock and Kotest, of a library that executes AVX, and builds for them."""

from java_projects import dependency
from support import compile_c

SIMD = """
    void Java_a_Simd_avx(void) { __asm__ volatile("vxorps %ymm0, %ymm0, %ymm0"); }
"""
LIBRARY = """
    package a;
    public class Simd {
        static { System.load(new java.io.File(System.getProperty("simd")).getAbsolutePath()); }
        public static native void avx();
    }
"""
PACKAGES = {
    "testng": ["org.testng:testng:7.11.0"],
    "scalatest": ["org.scalatest:scalatest_2.13:3.2.19", "org.scala-lang:scala-library:2.13.16"],
    "spock": ["org.spockframework:spock-core:2.3-groovy-4.0", "org.apache.groovy:groovy:4.0.28"],
    "kotest": ["io.kotest:kotest-runner-junit5-jvm:5.9.1", "org.jetbrains.kotlin:kotlin-stdlib:2.2.21"],
}
SOURCES = {
    "testng/src/test/java/t/NgTest.java": """
        package t;
        import org.testng.*;
        import org.testng.annotations.*;
        public class NgTest {
            boolean isReady;
            @DataProvider Object[][] numbers() { return new Object[][] {{0}, {1}, {2}}; }
            @Test public void a() { isReady = true; }
            @Test(dataProvider = "numbers") public void b(int n) { if (n == 1) a.Simd.avx(); }
            @Test public void c() { a.Simd.avx(); }
            @Test(dependsOnMethods = "a") public void d() { Assert.assertTrue(isReady); }
            @Test public void skips() { throw new SkipException("no"); }
            @Test(groups = "slow") public void slow() { Assert.fail(); }
        }
    """,
    "testng/src/test/java/t/OtherTest.java": """
        package t;
        public class OtherTest {
            @org.testng.annotations.Test(priority = -1) public void first() {}
            @org.testng.annotations.Test(priority = 1) public void last() {}
        }
    """,
    "scalatest/src/test/scala/t/Specs.scala": """
        package t
        import org.scalatest._
        class FunSpec extends funsuite.AnyFunSuite {
          test("a") {}
          test("c") { a.Simd.avx() }
          test("d [x]/y") {}
          test("pends") { pending }
          test("cancels") { cancel() }
          ignore("skips") {}
          test("slow", Tag("slow")) { fail() }
        }
        class OnlySlow extends funsuite.AnyFunSuite { test("slow", Tag("slow")) { fail() } }
        class Other extends flatspec.AnyFlatSpec { "it" should "last" in {} }
        @DoNotDiscover class Hidden extends funsuite.AnyFunSuite { test("hidden") { fail() } }
    """,
    "spock/src/test/groovy/t/SpockTest.groovy": """
        package t
        class SpockTest extends spock.lang.Specification {
            def "first"() { expect: true }
            def "b #n"() { when: if (n == 1) a.Simd.avx(); then: true; where: n << [0, 1, 2] }
            def "c"() { when: a.Simd.avx(); then: true }
            def "d"() { expect: true }
            @spock.lang.Ignore def "skips"() { expect: false }
            @spock.lang.Tag("slow") def "slow"() { expect: false }
        }
    """.replace(
        "when: if (n == 1) a.Simd.avx(); then: true; where:",
        "when: if (n == 1) a.Simd.avx()\nthen: true\nwhere:",
    ),
    "kotest/src/test/kotlin/t/KoTest.kt": """
        package t
        class KoTest : io.kotest.core.spec.style.FunSpec({
            test("a") {}
            context("b") { for (n in 0..2) test("b$n") { if (n == 1) a.Simd.avx() } }
            context("c") { a.Simd.avx() }
            test("d") {}
            xtest("skips") {}
        })
        class OtherTest : io.kotest.core.spec.style.StringSpec({ "last" {} })
    """,
}
CRASHES = {
    "testng": ["NgTest::b(int)::b(int)[1]", "NgTest::c"],
    "scalatest": ["FunSpec::c"],
    "spock": ["SpockTest::b #n::b 1", "SpockTest::c"],
    "kotest": ["KoTest::b::b1", "KoTest::c"],
}
PASSED_AND_SKIPPED = {"testng": (6, 1), "scalatest": (3, 3), "spock": (4, 1), "kotest": (5, 1)}
"""On a CPU without AVX."""

SUREFIRE = "org.apache.maven.plugins:maven-surefire-plugin:3.5.4"
SIMD_PATH = "<simd>${project.basedir}/../libsimd.so</simd>"


def plugin(coordinate, goal="", settings=""):
    group, artifact, version = coordinate.split(":")
    execution = f"<executions><execution><goals><goal>{goal}</goal></goals></execution></executions>"
    return (
        f"<plugin><groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
        f"{execution * bool(goal)}<configuration>{settings}</configuration></plugin>"
    )


def pom(name, packages=(), plugins="", more=""):
    return f"""
        <project>
          <modelVersion>4.0.0</modelVersion>
          <groupId>example</groupId><artifactId>{name}</artifactId><version>1.0</version>{more}
          <properties>
            <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
          </properties>
          <dependencies>{"".join(map(dependency, packages))}</dependencies>
          <build><plugins>{plugins}</plugins></build>
        </project>
    """


def files_of(names, folder):
    """Return the sources of these frameworks' modules, each with its own copy of the library."""
    folder.mkdir(exist_ok=True)
    files = {path: text for path, text in SOURCES.items() if path.split("/")[0] in names}
    files |= {f"{name}/src/main/java/a/Simd.java": LIBRARY for name in names}
    return files | {"libsimd.so": compile_c(SIMD, folder / "libsimd.so", "-shared").read_bytes()}


def reactor(packages):
    settings = (
        f"<excludedGroups>slow</excludedGroups><systemPropertyVariables>{SIMD_PATH}</systemPropertyVariables>"
    )
    surefire = plugin(SUREFIRE, settings=settings)
    scalatest = f"<tagsToExclude>slow</tagsToExclude><systemProperties>{SIMD_PATH}</systemProperties>"
    kotlin = "<sourceDirs><sourceDir>src/test/kotlin</sourceDir></sourceDirs>"
    plugins = {
        "testng": surefire,
        "scalatest": plugin(SUREFIRE, settings="<skipTests>true</skipTests>")
        + plugin("net.alchim31.maven:scala-maven-plugin:4.9.2", "testCompile")
        + plugin("org.scalatest:scalatest-maven-plugin:2.2.0", "test", scalatest),
        "spock": surefire + plugin("org.codehaus.gmavenplus:gmavenplus-plugin:4.1.1", "compileTests"),
        "kotest": surefire
        + plugin("org.jetbrains.kotlin:kotlin-maven-plugin:2.2.21", "test-compile", kotlin),
    }
    modules = "".join(f"<module>{name}</module>" for name in packages)
    return {
        "pom.xml": pom("parent", more=f"<packaging>pom</packaging><modules>{modules}</modules>"),
        **{f"{name}/pom.xml": pom(name, own, plugins[name]) for name, own in packages.items()},
    }


def gradle_build():
    def module(language, packages, test):
        uses = "\n".join(f"testImplementation '{each}'" for each in packages)
        return f"""
            apply plugin: '{language}'
            repositories {{ mavenCentral() }}
            dependencies {{ {uses} }}
            test {{ systemProperty 'simd', file('../libsimd.so'); {test} }}
        """

    launcher = "org.junit.platform:junit-platform-launcher:1.11.4"
    scalatest = [*PACKAGES["scalatest"], launcher, "org.scalatestplus:junit-5-10_2.13:3.2.19.0"]
    on_platform = "useJUnitPlatform { excludeTags 'slow' }; exclude '**/Hidden*', '**/OnlySlow*'"
    return {
        "settings.gradle": "include 'testng', 'scalatest', 'spock', 'kotest'",
        "testng/build.gradle": module(
            "java", PACKAGES["testng"], "useTestNG { excludeGroups 'slow' }; forkEvery = 1"
        ),
        "scalatest/build.gradle": module("scala", scalatest, on_platform),
        "spock/build.gradle": module("groovy", [*PACKAGES["spock"], launcher], on_platform),
        "kotest/build.gradle": "buildscript { repositories.mavenCentral()\n"
        "dependencies { classpath 'org.jetbrains.kotlin:kotlin-gradle-plugin:2.2.21' } }"
        + module("org.jetbrains.kotlin.jvm", [*PACKAGES["kotest"], launcher], "useJUnitPlatform()"),
        "gradle.properties": "kotlin.compiler.execution.strategy=in-process",
    }
