"""Writing a file whole or not at all."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary stream whose contents replace `path` only once the block has finished without error."""
    try:
        mode = _mode(path)
        if mode is not None and not stat.S_ISREG(mode):  # a pipe or device is written to, never replaced
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with open(draft, "xb") as stream:
                if mode is not None:
                    draft.chmod(stat.S_IMODE(mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def _mode(path: str | os.PathLike[str]) -> int | None:
    """The type and permissions of what is there. Unlike `Path.exists`, a loop of links is an error."""
    try:
        return os.stat(path).st_mode
    except FileNotFoundError:
        return None
