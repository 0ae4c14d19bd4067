"""Replacing a file all at once."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once it is whole and on the disk."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Create the folder before saving in it", str(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "Give the path of a file, which this is not", str(path))
    check_writable(path)
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                with contextlib.suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except PermissionError as error:  # Windows cannot replace a file that is open
        raise PermissionError(
            error.errno,
            "Could not write the file, which is unchanged. Close any other program that has it "
            "open, check the permissions, and save again",
            str(path),
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def check_writable(path: Path) -> None:
    """A rename would replace a read-only file, and so would any write by an administrator."""
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        message = "The file is read-only. Make it writable, or give another path"
        raise PermissionError(errno.EACCES, message, str(path))


def _sync_folder(folder: Path) -> None:
    """Make the rename outlast a power cut, on the systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
