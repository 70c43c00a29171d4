"""Writes a project's first matrix, scenarios, nox sessions and pipeline."""

import json
import shlex
from collections.abc import Iterator, Mapping
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from hwmatrix.base.text import join_words
from hwmatrix.commands.init.gpus import GpuPlan, plan_gpus
from hwmatrix.commands.init.joining import groovy_string
from hwmatrix.commands.init.matrix import QUICK, matrix_values
from hwmatrix.commands.init.pipelines import PIPELINES, Pipeline, shell_glob
from hwmatrix.errors import CellError, InputError
from hwmatrix.runtimes.registry import DEFAULT_RUNTIME, FREE_RUNNERS, PLAIN_RUNTIME, RUNTIMES
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.starter import Starter

_NO_PROJECT = (
    "No project was recognised here: there is no pyproject.toml, setup.py, wheel, pom.xml, Gradle build,"
    " package.json, go.mod or Cargo.toml. What follows is an example that tests NumPy, and none of your code."
    " To run tests of another kind, such as CTest's, see `runner: junit-xml` in the manual."
)


def scaffold(folder: Path, source: str | None, ci: str = "github") -> Iterator[str]:
    """Write the files that do not exist yet, and yield the lines to show the user."""
    try:
        recognised = _recognise(folder)
    except CellError as error:
        raise InputError(str(error)) from None
    requirement = f"hwmatrix @ {_as_url(source or _own_source())}"
    if not recognised:
        yield _NO_PROJECT
    runtime, starter = recognised or _example()
    pipeline, notes = PIPELINES[ci], list(starter.notes)
    files = _render_files(folder, runtime, starter, requirement, pipeline, notes)
    notes += _notes_on_waivers(folder, starter)
    for name, text in files.items():
        yield f"{'wrote' if _create(folder / name, text) else 'kept the existing'} {name}"

    yield ""
    yield from notes
    yield from pipeline.notes(folder, starter)
    if "@ file:" in requirement or "+file:" in requirement:
        yield "The workflow installs hwmatrix from a path on this machine. Set HWMATRIX there to a git URL."
    yield f"Next: {_next_command(starter)}"


def _recognise(folder: Path) -> tuple[Runtime, Starter] | None:
    """Ask each runtime about the folder, beginning with the default one, and then each other test runner."""
    for runtime in dict.fromkeys([DEFAULT_RUNTIME, *RUNTIMES.values()]):
        if starter := runtime.recognise_project(folder):
            return runtime, starter
    for runner in FREE_RUNNERS:
        if starter := runner.recognise_project(folder):
            return PLAIN_RUNTIME, starter
    return None


def _example() -> tuple[Runtime, Starter]:
    example = DEFAULT_RUNTIME.example_project()
    assert example
    return DEFAULT_RUNTIME, example


def _notes_on_waivers(folder: Path, starter: Starter) -> Iterator[str]:
    if starter.untestable:
        yield "No cell can run these wheels:"
        yield from (f"  {join_words(each.globs)}: {each.reason}" for each in starter.untestable)
        if (folder / "waivers.yaml").exists():
            yield "A sign-off needs a waiver for each in your waivers.yaml."
        else:
            yield "waivers.yaml has a draft for each. Give it an owner and a date, or no sign-off is a GO."


def _next_command(starter: Starter) -> str:
    if starter.is_built:
        return "hwmatrix run"
    recipes = (each if isinstance(each, Mapping) else each[0] for each in starter.recipes.values())
    if all("build" in recipe for recipe in recipes):  # It builds for one architecture.
        is_whole = all(cells.arch == starter.arch for cells in starter.further_cells)
        return "hwmatrix run" if is_whole else f"hwmatrix run --profile {QUICK}"
    return " && ".join([*map(shlex.join, starter.build_commands), "hwmatrix run"])


def _render_files(
    folder: Path, runtime: Runtime, starter: Starter, requirement: str, pipeline: Pipeline, notes: list[str]
) -> dict[str, str]:
    """Return the text of each file, keyed by its path in the project."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True
    )
    # Every value in a template is quoted as JSON, which YAML, TOML and Python all read.
    templates.filters |= {"quoted": lambda value: json.dumps(value, ensure_ascii=False), "shell": shlex.join}
    templates.filters |= {"groovy": groovy_string, "glob": shell_glob}
    templates.globals |= {"project": starter, "runtime": runtime.name, "requirement": requirement}

    def render(template: str, **values: object) -> str:
        return templates.get_template(f"{template}.jinja").render(values)

    files, gpus, matrix = {"matrix.yaml": "", **starter.files}, GpuPlan(), folder / "matrix.yaml"
    if not matrix.exists():
        gpus = plan_gpus(starter, notes)
        files["matrix.yaml"] = render("matrix.yaml", **matrix_values(starter, runtime.name, gpus, notes))
    elif matrix.is_file() and QUICK.encode() not in matrix.read_bytes():
        notes.append(f"A pull request runs the profile `{QUICK}`. Add it to your matrix.yaml.")
    for scenario in (*starter.scenarios, *gpus.scenarios):
        contents = {"scenario.yaml": render("scenario.yaml", scenario=scenario), **scenario.files}
        files |= {f"scenarios/{scenario.name}/{name}": text for name, text in contents.items()}
    if starter.untestable:
        files["waivers.yaml"] = render("waivers.yaml")
    noxfile = folder / "noxfile.py"
    has_own_noxfile = noxfile.exists() and b"hwmatrix" not in noxfile.read_bytes()
    files["noxfile_hwmatrix.py" if has_own_noxfile else "noxfile.py"] = render("noxfile.py")
    files[pipeline.path_in(folder)] = render(pipeline.template, **pipeline.values(folder, starter))
    return files


def _create(path: Path, text: str) -> bool:
    """Write a file unless it exists, and say whether it was written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            return False
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return True


def _own_source() -> str:
    """Return where this hwmatrix was installed from. It is not on PyPI, so its bare name would not do."""
    recorded = json.loads(distribution("hwmatrix").read_text("direct_url.json") or "null")
    if not recorded:
        raise InputError(
            "it is not recorded where hwmatrix was installed from; give --source, a git URL or a path"
        )
    vcs = recorded.get("vcs_info")
    return f"{vcs['vcs']}+{recorded['url']}@{vcs['commit_id']}" if vcs else str(recorded["url"])


def _as_url(source: str) -> str:
    if "://" not in source and not Path(source).exists():
        raise InputError(f"--source {source}: give a path that exists, or a URL such as git+https://…")
    url = source if "://" in source else Path(source).resolve().as_uri()
    if not url.isprintable() or "${{" in url:
        raise InputError(f"--source {source}: that is not a URL")
    return url
