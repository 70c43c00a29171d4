"""Fetches the published packages that `scan` is given in place of files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hwmatrix.errors import CellError, InputError
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.registry import RUNTIMES


@contextmanager
def as_paths(words: Sequence[str]) -> Iterator[list[Path]]:
    """Yield a file or a folder for each word. Only a name with a prefix, such as `npm:`, is fetched."""
    supports = [each.package_support for each in RUNTIMES.values() if each.package_support]
    with ExitStack() as stack:

        def path_of(word: str) -> Path:
            named = (each.parse_name(word) for each in supports if each.name_prefix)
            if not (package := next(filter(None, named), None)):
                return Path(word)
            layers = stack.enter_context(own_store())
            try:
                folder = package.support.download(layers, package)
            except CellError as error:
                raise InputError(f"cannot fetch {word}: {error}") from None
            return folder.rename(folder.with_name(package.framework))

        yield list(map(path_of, words))
