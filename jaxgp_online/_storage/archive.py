"""The container: a zip of a JSON header and .npy arrays."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from . import atomic

VERSION = 1
_HEADER = "jaxgp-online.json"
_ZIP_START = b"PK\x03\x04"
_FIRST_NAME_OFFSET = 30


def write(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps({"version": VERSION, **header}, indent=1, allow_nan=False)
    with (
        atomic.replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_HEADER, "w") as member:
            member.write(text.encode())
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays, each checked against its checksum."""
    with path.open("rb") as file:
        if not _is_ours(file):
            raise ValueError(
                f"{path} is not a jaxgp_online file. `load` reads only what `save` wrote."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                if header["version"] <= VERSION:
                    names = (name for name in archive.namelist() if name != _HEADER)
                    return header, {name: _array(archive.read(name)) for name in names}
        except MemoryError:
            raise
        except Exception as error:  # a wrong byte in a zip can raise errors of a dozen kinds
            raise damaged(path, error) from error
    raise ValueError(
        f"{path} is in format version {header['version']}, which is newer than this jaxgp_online "
        f"reads ({VERSION}). Run `pip install --upgrade jaxgp-online`."
    )


def damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged or truncated ({type(error).__name__}: {error}). Copy it again from "
        "its source, or use a backup."
    )


def _array(content: bytes) -> np.ndarray:
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_ours(file: BinaryIO) -> bool:
    """The header's name comes first, so it tells even when the zip's index has been cut off."""
    start = file.read(_FIRST_NAME_OFFSET + len(_HEADER))
    if _ZIP_START.startswith(start[:4]) and _HEADER.encode().startswith(start[_FIRST_NAME_OFFSET:]):
        return True
    try:
        with zipfile.ZipFile(file) as archive:
            return _HEADER in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return False
