"""Says for each library and feature how much of its code ran, and what would run the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from hwmatrix.analysis.wording import join_words
from hwmatrix.base.text import count
from hwmatrix.coverage import Coverage, Function, Library
from hwmatrix.isa.catalogue import model_for
from hwmatrix.isa.registry import ARCHES
from hwmatrix.results import Results

_CPUS_NAMED = 3


class Standing(NamedTuple):
    """How many of a library's functions for one feature ran."""

    feature: str
    ran: int
    total: int
    advice: str

    def __str__(self) -> str:
        ran = f"{self.feature}: {self.ran:,} of {count(self.total, 'function')} ran"
        return f"{ran}; {self.advice}" if self.advice else ran


class LibraryCoverage:
    def __init__(self, library: Library, functions: Sequence[Function], has_namesake: bool) -> None:
        self.library, self.functions = library, functions
        shippers = join_words((f"{each.name} {each.version}" for each in library.packages), 2)
        self.name = f"{library.file} ({shippers}, {library.sha256[:8]})" if has_namesake else library.file
        self._kinds = Counter((each.features, each.features_ran, bool(each.ran_on)) for each in functions)
        self._used = frozenset(feature for features, _, _ in self._kinds for feature in features)

    @property
    def tally(self) -> str:
        ran = sum(number for (_, _, has_run), number in self._kinds.items() if has_run)
        return f"{ran:,} of {count(len(self.functions), 'function')} ran"

    @cached_property
    def standings(self) -> list[Standing]:
        """One for each feature. Those of which nothing ran come first, and then the largest."""
        found = []
        for feature in self._used:
            kinds = [(kind, number) for kind, number in self._kinds.items() if feature in kind[0]]
            left = [(kind[0], kind[2], number) for kind, number in kinds if feature not in kind[1]]
            total = sum(number for _, number in kinds)
            ran = total - sum(number for _, _, number in left)
            found.append(Standing(feature, ran, total, self._advice(feature, left) if left else ""))
        return sorted(found, key=lambda each: (each.ran > 0, -each.total, each.feature))

    def _advice(self, feature: str, left: Iterable[tuple[tuple[str, ...], bool, int]]) -> str:
        """Name the CPUs that would choose the functions which did not run.

        A function that was entered all the same chooses for itself, and may need only this one feature.
        """
        to_add, tried = Counter[str](), Counter[str]()
        for features, was_entered, number in left:
            model = None if was_entered else self._model_for(features)
            if model := model or self._model_for([feature]):
                name, is_tested = model
                (tried if is_tested else to_add)[name] += number
        if to_add:
            return f"add {join_words(name for name, _ in to_add.most_common(_CPUS_NAMED))}"
        if not tried:
            return "no CPU model has it"
        if not self.library.was_loaded:
            return "no cell loaded the file"
        return f"no scenario reached the rest on {join_words(dict(tried.most_common(_CPUS_NAMED)))}"

    def _model_for(self, features: Iterable[str]) -> tuple[str, bool] | None:
        """Name the CPU for these features, and say whether it was tested. One that is as good will do."""
        arch = ARCHES.get(self.library.arch)
        needed = frozenset((*features, *self.library.needs))
        listed = model_for(arch, needed, self._used) if arch else None
        if not listed:
            return None
        wanted = listed.cpu.features & self._used
        alike = (cpu for cpu, has in self.library.cpus.items() if self._used.intersection(has) == wanted)
        tested = listed.cpu.name if listed.cpu.name in self.library.cpus else next(alike, None)
        return tested or listed.cpu.name, tested is not None


class CoverageOverview:
    """A run's coverage, by library."""

    def __init__(self, coverage: Coverage, results: Results) -> None:
        self.coverage = coverage
        by_library = defaultdict(list)
        for function in coverage.functions:
            by_library[function.library].append(function)
        names = Counter(library.file for library in coverage.libraries)
        shown = (
            LibraryCoverage(library, by_library[place], names[library.file] > 1)
            for place, library in enumerate(coverage.libraries)
            if by_library[place] or library.trouble
        )
        self.libraries = sorted(shown, key=lambda each: (-len(each.functions), each.name))
        """Those that have kernels, the largest first, and those that could not be read."""
        self.runs_left_out = sum(run.started not in coverage.covered_runs for run in results.sources)
        """How many of the merged runs came without their coverage."""

    @cached_property
    def headline(self) -> str:
        functions = self.coverage.functions
        ran = sum(bool(function.ran_on) for function in functions)
        line = f"{ran:,} of {count(len(functions), 'function')} with features above the baseline ran."
        if self.runs_left_out:
            line += f" That leaves out {count(self.runs_left_out, 'run')} with no coverage.json."
        return line
