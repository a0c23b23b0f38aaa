"""Writing a file, or a folder, whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to write a draft of the same name, which replaces `path` if the block ends without error."""
    path = Path(path)
    try:
        if path.is_fifo() or path.is_char_device():  # these are written to, never replaced
            yield path
            return
        target = Path(os.path.realpath(path))
        with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            draft = Path(folder, path.name or target.name)
            yield draft
            if draft.is_file():
                with draft.open("rb+") as stream:
                    os.fsync(stream.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            if draft.is_dir() and target.is_dir():  # Windows replaces no folder, even an empty one
                target.rmdir()
            draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
