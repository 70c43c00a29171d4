"""JDKs and Pythons."""

from pathlib import Path

from hwmatrix.axes import Runtime
from hwmatrix.errors import NotPublishedError
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda, debian
from hwmatrix.layers.store import Layer, LayerStore, digest

_PACKAGES: dict[Runtime, str] = {"jdk": "openjdk", "python": "python"}

_LEFT_TO_THE_SYSTEM = ("libstdcxx", "libstdcxx-ng")
"""conda-forge's runtimes search their own lib folder first. With a new libstdc++ in it, a framework
would load on a system where it really fails."""


def runtime_layer(layers: LayerStore, runtime: Runtime, version: str, arch: str = "x86_64") -> Layer:
    package = _PACKAGES[runtime]

    def fill(build: Build) -> None:
        try:
            installed = conda.install(
                build,
                [f"{package}={version}"],
                build.files,
                store.RUNTIME,
                arch=arch,
                drop=_LEFT_TO_THE_SYSTEM,
            )
        except NotPublishedError:
            if runtime == "python" or arch == "x86_64":
                raise
            debian.fill_jre(build, version, arch)  # Mirrors of conda-forge often leave Arm out.
            return
        build.record(package, installed[package].version, digest(installed))
        if runtime == "python":
            native = build.files if arch == "x86_64" else runtime_layer(layers, runtime, version).files
            _compile_standard_library(build, native / "bin" / "python")

    return layers.layer(runtime, store.for_arch(f"{package} {version}", arch), [_LEFT_TO_THE_SYSTEM], fill)


def java_home(jdk: Layer) -> Path:
    return (jdk.files / "bin" / "java").resolve().parent.parent


def _compile_standard_library(build: Build, python: Path) -> None:
    """An emulated Python would spend seconds on this in every cell. Image builds change file times."""
    (library,) = {path.parent.resolve() for path in build.files.glob("lib/python3*/os.py")}
    options = (
        "-q",
        "-f",
        "-j0",
        "--invalidation-mode=unchecked-hash",
        "-x",
        r"python3[\d.]+/(test|idlelib|lib2to3)/",
    )
    build.run("compileall", [python, "-I", "-m", "compileall", *options, library])
