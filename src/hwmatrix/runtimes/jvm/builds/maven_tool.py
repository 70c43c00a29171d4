"""Maven as a `BuildTool`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build
from hwmatrix.runtimes.jvm.builds.module import Module
from hwmatrix.runtimes.jvm.builds.surefire import jdk_of_maven, read_modules
from hwmatrix.runtimes.jvm.builds.tool import BuildTool, Launcher
from hwmatrix.runtimes.jvm.jdk import LONG_TERM_JDKS
from hwmatrix.runtimes.jvm.maven import maven_launcher

_EXTENSION = Path(__file__).with_name("DescribeBuild.java")
_MAVEN_4_TAG = "4.0.0-rc-5"
"""The official images have no tag `4`."""
_COMPONENTS = """<component-set><components><component>
  <role>org.apache.maven.eventspy.EventSpy</role>
  <role-hint>hwmatrix</role-hint>
  <implementation>DescribeBuild</implementation>
</component></components></component-set>
"""


class MavenTool(BuildTool):
    key = "maven"
    title = "Maven"
    project_files = ("pom.xml",)
    program = "mvn"
    wrapper = "mvnw"
    build_arguments = ("-B", "-DskipTests", "package")
    shortcuts = ("-Dmaven.javadoc.skip",)  # It often wants JAVA_HOME, the network or an older JDK.
    complaint = re.compile(r"(?ms)(^|(?<=\[stdout\] ))\[(ERROR|FATAL)\].*?(?=-> \[Help|\Z)")

    def installed_launcher(self) -> Launcher:
        return maven_launcher(self.layers)

    @property
    def images(self) -> Mapping[int, str]:
        tag, oldest = (_MAVEN_4_TAG, 17) if self._needs_maven_4 else ("3", 8)
        return {
            jdk: f"maven:{tag}-eclipse-temurin-{jdk}-noble" for jdk in (*LONG_TERM_JDKS, 26) if jdk >= oldest
        }

    def notes_on_ci(self, modules: Sequence[Module]) -> Iterator[str]:
        if self._needs_maven_4:
            yield (
                f"This is Maven {self.version}, and GitHub's runners have Maven 3."
                " If your build needs Maven 4, run `mvn wrapper:wrapper` and have the pipeline call ./mvnw."
            )
        if any(each.toolchains for each in modules):
            yield (
                "The build picks its own JDK, and fails without it even when it skips the tests."
                " The pipelines install that version, but check your `jvm` path or toolchains.xml there:"
                " only GitHub's writes a toolchains.xml."
            )

    @property
    def _needs_maven_4(self) -> bool:
        return self.major_version >= 4 and not self.uses_wrapper

    def describe(self, scratch: Path) -> list[Module]:
        said = self.run(["-B", "--version"])
        labels = (r"Apache Maven (\d\S*)", "Maven home: (.+)$", "(?:runtime|Java home): (.+)$")
        version, home, java = (re.search(each, said, re.MULTILINE) for each in labels)
        if not (version and home and java):
            raise CellError(f"`mvn --version` does not say where Maven and Java are:\n{said}")
        self.version = version[1]
        extension = self.layers.layer(
            "extension",
            f"the extension for Maven {self.version}",
            file_hash(_EXTENSION),
            lambda build: _compile_extension(build, home[1], java[1]),
        )
        arguments = ["-B", f"-Dmaven.ext.class.path={extension.files}", *self.arguments, "validate"]
        with self.layers.exclusively("maven"):  # Its local repository does not bear two writers.
            self.ask(arguments, scratch)
        try:
            build = ElementTree.parse(scratch / "build.xml").getroot()
        except (OSError, ElementTree.ParseError) as error:
            raise CellError(f"Maven did not describe the project in {self.folder}: {error}") from None
        self.jdk = jdk_of_maven(build)
        return read_modules(build, self.folder)


def _compile_extension(build: Build, maven_home: str, java_home: str) -> None:
    """Compile it with the JDK and against the libraries that Maven itself runs on."""
    javac = Path(java_home.removesuffix("/jre"), "bin", "javac")
    if not javac.exists():
        raise CellError(f"Maven runs on {java_home}, which has no compiler; set JAVA_HOME to a JDK")
    options = ["-nowarn", "-proc:none", "-source", "8", "-target", "8", "-J-XX:TieredStopAtLevel=1"]
    build.run("javac", [javac, *options, "-cp", f"{maven_home}/lib/*", "-d", build.files, _EXTENSION])
    (build.files / "META-INF" / "plexus").mkdir(parents=True)
    (build.files / "META-INF" / "plexus" / "components.xml").write_text(_COMPONENTS)
