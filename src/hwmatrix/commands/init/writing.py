"""Writes the files, from the templates beside this module."""

import json
import shlex
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from hwmatrix.commands.init.survey import Survey, survey
from hwmatrix.errors import InputError


def scaffold(folder: Path, source: str | None) -> Iterator[str]:
    """Yields what to tell the user."""
    project = survey(folder)
    requirement = f"hwmatrix @ {_as_url(source or _own_source())}"
    # Every value in a template is quoted as JSON, which YAML, TOML and Python all read.
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"quoted": lambda value: json.dumps(value, ensure_ascii=False), "shell": shlex.join}
    files = _files(folder, project)
    for name, template in files.items():
        text = templates.get_template(f"{template}.jinja").render(project=project, requirement=requirement)
        yield f"{'wrote' if _create(folder / name, text) else 'kept the existing'} {name}"

    yield ""
    if "@ file:" in requirement or "+file:" in requirement:
        yield "The workflow installs hwmatrix from a path on this machine. Set HWMATRIX there to a git URL."
    yield f"Next: {shlex.join(project.build) + ' && ' if project.build else ''}hwmatrix run"


def _files(folder: Path, project: Survey) -> dict[str, str]:
    noxfile = folder / "noxfile.py"
    has_own = noxfile.exists() and b"hwmatrix" not in noxfile.read_bytes()
    reproducer = "repro.py" if project.runtime == "python" else "Repro.java"
    return {
        "matrix.yaml": "matrix.yaml",
        "scenarios/loads/scenario.yaml": "loads.yaml",
        f"scenarios/loads/{reproducer}": reproducer,
        **({"scenarios/tests/scenario.yaml": "tests.yaml"} if project.tests else {}),
        "noxfile_hwmatrix.py" if has_own else "noxfile.py": "noxfile.py",
        ".github/workflows/hwmatrix.yml": "workflow.yml",
    }


def _create(path: Path, text: str) -> bool:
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
    """hwmatrix is not on PyPI, so its bare name would fetch nothing, or a stranger's package."""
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
