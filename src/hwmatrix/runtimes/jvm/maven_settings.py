"""Picks out those of the user's Maven settings that only say how to reach a repository.

Any other property could change what a layer holds: it can override a version in a dependency's POM, switch on
one of its profiles, or tell the plugin that lists the jars to leave some out.
"""

import os
import pwd
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from hwmatrix.errors import CellError
from hwmatrix.layers.store import digest

_JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "MAVEN_OPTS", "_JAVA_OPTIONS")
_MAVEN_VARIABLES = ("MAVEN_CONFIG", "MAVEN_ARGS")
_DROPPED_VARIABLES = (*_JVM_VARIABLES, *_MAVEN_VARIABLES, "MAVEN_BASEDIR", "MAVEN_DEBUG_OPTS")
_KEPT_PROPERTIES = re.compile(
    r"(https?|javax?\.net|java\.security|jdk\.(http|tls)|sun\.net|maven\.wagon|aether\.(connector|transport))\..+"
    r"|socks\w+|maven\.resolver\.transport|maven\.repo\.local|settings\.security|user\.home"
)
_SPELLINGS = {"--define": "-D", "--activate-profiles": "-P", "--settings": "-s", "--global-settings": "-gs"}


@dataclass(frozen=True)
class MavenSettings:
    files: dict[str, ElementTree.Element]
    """The filtered contents of each settings file, by the option that names it."""
    properties: dict[str, str]
    profiles: list[str]
    is_offline: bool
    environment: dict[str, str]

    def write_arguments(self, scratch: Path) -> list[str]:
        """Write the filtered settings files, and return the arguments that give Maven all the settings."""
        arguments = [f"-D{name}={value}" for name, value in self.properties.items()]
        arguments += [f"-P{profiles}" for profiles in self.profiles] + ["--offline"] * self.is_offline
        for option, root in self.files.items():
            copy = scratch / f"settings{option}.xml"
            ElementTree.ElementTree(root).write(copy, encoding="utf-8")
            arguments += [option, str(copy)]
        return arguments

    @property
    def local_repository(self) -> Path:
        named = self.properties.get("maven.repo.local") or next(self._texts("localRepository"), None)
        return Path(named or _home(self.properties) / ".m2" / "repository").absolute()

    @property
    def locations(self) -> str:
        """Return a digest of where Maven looks."""
        return digest([str(self.local_repository), self.profiles, list(self._texts(".//url"))])

    @property
    def staging_ids(self) -> set[str]:
        """Name the repositories that can replace a release: all but Central and its remote mirrors."""
        ids = set()
        for root in self.files.values():
            for place in (*root.iterfind("mirrors/mirror"), *root.iterfind(".//repositories/repository")):
                name, url = (self._expand(place.findtext(tag, "")) for tag in ("id", "url"))
                serves = {each.strip() for each in place.findtext("mirrorOf", name).split(",")}
                if url.startswith("file:") or not serves & {"central", "*", "external:*", "external:http:*"}:
                    ids.add(name)
        return ids

    def _texts(self, path: str) -> Iterator[str]:
        found = (element.text for root in self.files.values() for element in root.iterfind(path))
        return (self._expand(text) for text in found if text and text.strip())

    def _expand(self, text: str) -> str:
        values = {f"env.{name}": value for name, value in self.environment.items()}
        values |= {"user.home": str(_home(self.properties)), **self.properties}
        return _substitute(text.strip(), values)


def _substitute(text: str, values: dict[str, str]) -> str:
    return re.sub(r"\$\{([^}]*)\}", lambda found: values.get(found[1], found[0]), text)


def read_maven_settings() -> MavenSettings:
    environment = _environment_after_mavenrc()
    options = list(_options(environment))
    properties = {name: value for o, text, _ in options if o == "-D" for name, value in [_property(text)]}
    paths = {"-s": _home(properties) / ".m2" / "settings.xml"}
    if maven := shutil.which("mvn"):
        paths["-gs"] = Path(maven).resolve().parent.parent / "conf" / "settings.xml"
    paths = {option: path for option, path in paths.items() if path.is_file()}
    paths |= {option: folder / value for option, value, folder in options if option in ("-s", "-gs")}
    files = {option: _read_settings(path) for option, path in paths.items()}

    # A property that holds a password goes into the copy, since a command line shows in logs and in `ps`.
    for root in files.values():
        for element in (*root.iterfind("servers//*"), *root.iterfind("proxies//*")):
            element.text = element.text and _substitute(element.text, properties)

    # The settings themselves may use a property, for a URL or to switch on a repository's profile.
    text = "".join(ElementTree.tostring(root, encoding="unicode") for root in files.values())
    used = {*re.findall(r"\$\{([^}]*)\}", text), *re.findall(r"<name>\s*!?([^<\s]*)", text)}

    def is_kept(name: str) -> bool:
        return name in used or bool(_KEPT_PROPERTIES.fullmatch(name))

    for root in files.values():
        for table in root.iterfind("profiles/profile/properties"):
            table[:] = [element for element in table if is_kept(element.tag)]
    memory = [f"-X{value}" for option, value, _ in options if option == "-X"]
    return MavenSettings(
        files,
        {name: value for name, value in properties.items() if is_kept(name)},
        [value for option, value, _ in options if option == "-P"],
        any(option == "-o" for option, _, _ in options)
        or any(root.findtext("offline", "").strip() == "true" for root in files.values()),
        {name: value for name, value in environment.items() if name not in _DROPPED_VARIABLES}
        | {"MAVEN_SKIP_RC": "1", "MAVEN_OPTS": " ".join(memory)},
    )


def _home(properties: dict[str, str]) -> Path:
    """Return Java's idea of the home folder, which does not follow HOME."""
    try:
        return Path(properties.get("user.home") or pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


def _property(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    return name, value if has_value else "true"


def _environment_after_mavenrc() -> dict[str, str]:
    """Return the variables as they are once `mvn` has run its start-up scripts."""
    scripts = ("/usr/local/etc/mavenrc", "/etc/mavenrc", Path.home() / ".mavenrc")
    found = [shlex.quote(str(script)) for script in scripts if Path(script).is_file()]
    if not found or os.environ.get("MAVEN_SKIP_RC"):
        return dict(os.environ)
    command = "set -a; " + "".join(f". {script} >&2; " for script in found) + "env -0"
    try:
        done = subprocess.run(["sh", "-c", command], capture_output=True, timeout=60, check=True)
    except subprocess.SubprocessError:
        raise CellError(f"Maven's start-up script failed or did not end: {' '.join(found)}") from None
    return dict(_property(line) for line in os.fsdecode(done.stdout).split("\0") if line)


def _options(environment: dict[str, str]) -> Iterator[tuple[str, str, Path]]:
    """Yield each option that may matter, with its value and the folder that a path in it is relative to."""
    here = Path.cwd()
    project = next((folder for folder in (here, *here.parents) if (folder / ".mvn").is_dir()), here)

    def from_file(name: str) -> str:
        path = project / ".mvn" / name
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        return re.sub(r"(?m)^\s*#.*", "", text)

    texts = [(from_file("jvm.config"), project), *((environment.get(v, ""), here) for v in _JVM_VARIABLES)]
    texts += [
        (from_file("maven.config"), project),
        *((environment.get(v, ""), here) for v in _MAVEN_VARIABLES),
    ]
    for text, folder in texts:
        text = re.sub(
            r"\$\{(session\.rootDirectory|maven\.multiModuleProjectDirectory)\}", str(project), text
        )
        words = iter(word.replace('"', "") for word in re.findall(r'(?:[^\s"]|"[^"]*")+', text))
        for word in words:
            if word in ("-o", "--offline"):
                yield "-o", "", folder
            elif found := re.fullmatch(rf"({'|'.join(_SPELLINGS)}|-gs|-[DPs]|-X(?=m[sx]))=?(.*)", word):
                yield _SPELLINGS.get(found[1], found[1]), found[2] or next(words, ""), folder


def _read_settings(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise CellError(f"cannot read Maven's settings in {path}: {error}") from None
    root.attrib.clear()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root
