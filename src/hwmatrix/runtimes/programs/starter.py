"""What `init` writes for a project whose release is compiled programs, or only its sources."""

import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.runtimes.starter import Starter, StarterScenario, framework_name, suite_scenario

NAMED_IN_A_NOTE = 5
_STARTS = """\
# Starts each program of the release, which a sign-off asks for. Replace this with some real work for them.
for program in {names}; do
    case $program in lib*.so)  # The loader only complains if it cannot load a library.
        LD_BIND_NOW=1 LD_PRELOAD=$program sh -c : 2>&1 | grep . && exit 1
        continue ;;
    esac
    output=$(env "$program" --help 2>&1) && status=0 || status=$?
    printf '%s\\n' "$output"
    case $status:$output in
        0:* | [12]:*[Uu]sage* | [12]:*USAGE*) ;;
        *) exit $status ;;
    esac
done
echo started
"""


class Release(NamedTuple):
    """The programs of a release, for one architecture."""

    files: Sequence[str]
    """Their paths in the project."""
    build: Sequence[str]
    """The command that makes them."""


def program_starter(
    name: str,
    runner: str,
    arguments: Sequence[str],
    release_for: Callable[[Arch], Release | None],
    has_tests: bool,
    leave_out: Sequence[str] = (),
) -> Starter:
    """Describe a project. Its recipe builds the release for whichever architecture a cell has."""
    framework = framework_name(name)
    lists = {"args": list(arguments), "leave_out": list(leave_out)}
    suite = {"runner": runner, "project": "../..", **{key: each for key, each in lists.items() if each}}
    scenarios = [suite_scenario(framework, suite)] * has_tests
    own = release_for(HOST_ARCH)
    if own is None:
        return Starter({framework: {"files": []}}, [], scenarios, is_built=True)
    script = _STARTS.format(names=shlex.join(file.rpartition("/")[2] for file in own.files))
    settings = {"run": "start.sh", "timeout": 120, "expect": {"output": "^started"}}
    starts = StarterScenario("starts", "Its programs start", [framework], settings, {"start.sh": script})
    releases = {arch.name: release for arch in ARCHES.values() if (release := release_for(arch))}
    recipes = [{"arch": arch, **release._asdict()} for arch, release in releases.items()]
    return Starter(
        {framework: recipes}, [], [starts, *scenarios], build_commands=[own.build], shipped=own.files
    )
