"""Maven as a `BuildTool`."""

import re
from pathlib import Path
from xml.etree import ElementTree

from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build
from hwmatrix.runtimes.jvm.builds.module import Module
from hwmatrix.runtimes.jvm.builds.surefire import read_modules
from hwmatrix.runtimes.jvm.builds.tool import BuildTool, Launcher
from hwmatrix.runtimes.jvm.maven import maven_launcher

_EXTENSION = Path(__file__).with_name("DescribeBuild.java")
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
    image = "maven:3-eclipse-temurin-{jdk}-noble"
    build_arguments = ("-B", "-DskipTests", "package")
    complaint = re.compile(r"(?ms)^\[(ERROR|FATAL)\].*?(?=-> \[Help|\Z)")

    def installed_launcher(self) -> Launcher:
        return maven_launcher(self.layers)

    def describe(self, scratch: Path) -> list[Module]:
        extension = self.layers.layer(
            "extension", "the extension for Maven", file_hash(_EXTENSION), self._compile_extension
        )
        arguments = ["-B", f"-Dmaven.ext.class.path={extension.files}", *self.arguments, "validate"]
        with self.layers.exclusively("maven"):  # Its local repository does not bear two writers.
            self.ask(arguments, scratch)
        try:
            return read_modules(ElementTree.parse(scratch / "build.xml").getroot(), self.folder)
        except (OSError, ElementTree.ParseError) as error:
            raise CellError(f"Maven did not describe the project in {self.folder}: {error}") from None

    def _compile_extension(self, build: Build) -> None:
        """Compile it with the JDK and against the libraries that Maven itself runs on."""
        said = self.run(["-B", "--version"])
        home, java = (
            re.search(rf"(?m){label}: (.+)$", said) for label in ("Maven home", "(?:runtime|Java home)")
        )
        if not (home and java):
            raise CellError(f"`mvn --version` does not say where Maven and Java are:\n{said}")
        javac = Path(java[1].removesuffix("/jre"), "bin", "javac")
        if not javac.exists():
            raise CellError(f"Maven runs on {java[1]}, which has no compiler; set JAVA_HOME to a JDK")
        options = ["-nowarn", "-proc:none", "-source", "8", "-target", "8", "-J-XX:TieredStopAtLevel=1"]
        build.run("javac", [javac, *options, "-cp", f"{home[1]}/lib/*", "-d", build.files, _EXTENSION])
        (build.files / "META-INF" / "plexus").mkdir(parents=True)
        (build.files / "META-INF" / "plexus" / "components.xml").write_text(_COMPONENTS)
