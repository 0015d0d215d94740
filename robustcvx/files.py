"""Write a file whole, or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from robustcvx.errors import RobustCvxError, SpecError, brief


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise SpecError(f"Expected the path of a file, not {brief(path)}.")
    return Path(path)


@contextlib.contextmanager
def write_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` only if the block ends without an error.

    It lies beside the target and has the same suffix. A file that is replaced keeps its permissions,
    and a symbolic link stays a link.
    """
    given = as_path(path)
    target = Path(os.path.realpath(given))
    temporary = target.parent / f".robustcvx-{secrets.token_hex(8)}{given.suffix}"
    try:
        if given.exists() and not given.is_file():
            raise RobustCvxError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())  # a full disk may show only now
        temporary.replace(target)
    except OSError as error:
        reason = error.strerror or error if os.path.isdir(target.parent) else "its folder does not exist"
        raise RobustCvxError(f"Cannot write {path}: {reason}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
