"""Makes a package into an experiment: installs it, and writes the program that tries it."""

import ast
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.text import count
from hwmatrix.commands.check import jvm_package, python_package
from hwmatrix.commands.check.lab import Experiment, Lab
from hwmatrix.commands.check.subject import Subject
from hwmatrix.errors import InputError


class Prepared(NamedTuple):
    experiment: Experiment
    subject: Subject
    evidence: str
    """What a passing cell has done."""


def require_runnable(subject: Subject, code: str | None) -> None:
    """A typo would fail on every CPU, and read as an answer."""
    if code is None:
        return
    if subject.runtime == "jdk" and not re.fullmatch(r"[\w$]+(\.[\w$]+)*", code):
        raise InputError(f"--run: '{code}' is not the name of a class, such as org.tensorflow.TensorFlow")
    try:
        if subject.runtime == "python" and not ast.parse(code).body:
            raise InputError("--run: there is no code in it")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"--run: it is not Python code: {error}") from None


def prepare(lab: Lab, subject: Subject, code: str | None, arch: str, python: str | None = None) -> Prepared:
    folder = lab.scenario_folder("check")
    if subject.runtime == "python":
        subject, python, layer = python_package.install(lab, subject, arch, python)
        imports = "" if code else f"import {', '.join(python_package.modules_of(layer, subject.name))}"
        reproducer = folder / "hwmatrix_check.py"
        reproducer.write_text(code or imports, encoding="utf-8")
        axes, evidence = {"python": python}, imports or "the code given with --run"
    else:
        subject, layer = jvm_package.install(lab, subject, arch)
        reproducer = Path(shutil.copy(Path(__file__).with_name("Load.java"), folder))
        axes, lines, evidence = {}, [f"initialise {code}"], f"initialising {code}"
        if not code:
            (folder / "libraries").mkdir()
            libraries, classes = jvm_package.lay_out(layer, subject, arch, folder / "libraries")
            lines = [*(f"class {name}" for name in classes), *(f"library {name}" for name in libraries)]
            evidence = (
                f"loading {count(len(classes), 'class file')} and {count(len(libraries), 'native file')}"
            )
        (folder / "load.txt").write_text("\n".join(lines), encoding="utf-8")

    project = lab.project(subject.framework, subject.recipe().model_dump(exclude_unset=True), reproducer)
    axes["framework"] = subject.framework
    return Prepared(
        Experiment(lab, project, project.scenarios["check"], subject.runtime, axes), subject, evidence
    )
