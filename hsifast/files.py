"""Outputs that appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    sources = list(inputs)
    for target in outputs:
        if target.exists() and any(s.exists() and target.samefile(s) for s in sources):
            raise ValueError(f"{target} is an input; choose another name for the output")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write `path`, and any files that go beside it.

    They move into place only if the block succeeds. Entering fails if they never could.
    """
    target = path.resolve()
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    try:
        folder = TemporaryDirectory(".partial", ".", target.parent)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error
    with folder:
        yield Path(folder.name, target.name)
        written = list(Path(folder.name).iterdir())
        for file in written:
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
        for file in written:
            file.replace(target.with_name(file.name))
