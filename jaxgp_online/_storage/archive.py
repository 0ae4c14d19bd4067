"""The container: a zip of a JSON header and .npy arrays."""

import datetime
import enum
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from . import atomic
from .records import Node, rewrite
from .upgrades import VERSION

_HEADER = "jaxgp-online.json"
_ZIP_START = b"PK\x03\x04"
_FIRST_NAME_OFFSET = 30
_TIMES: dict[str, Any] = {name: getattr(datetime, name) for name in ("datetime", "date", "time")}
_MICROSECOND = datetime.timedelta(microseconds=1)


def write(path: Path, header: dict[str, Any], content: Node) -> None:
    arrays: dict[str, np.ndarray] = {}
    header = {"version": VERSION, **header, "content": _as_json(content, header["kind"], arrays)}
    text = json.dumps(header, indent=1, allow_nan=False)
    with (
        atomic.replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_HEADER, "w") as member:
            member.write(text.encode())
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)


def read(path: Path) -> dict[str, Any]:
    """The header, with the arrays of its content in place, each checked against its checksum."""
    with path.open("rb") as file:
        if not _is_ours(file):
            raise ValueError(
                f"{path} is not a jaxgp_online file. `load` reads only what `save` wrote."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                if header["version"] <= VERSION:
                    return header | {"content": _from_json(header["content"], archive)}
        except MemoryError:
            raise
        except Exception as error:  # a wrong byte in a zip can raise errors of a dozen kinds
            raise damaged(path, error) from error
    raise ValueError(
        f"{path} is in format version {header['version']}, which is newer than this jaxgp_online "
        f"reads ({VERSION}). To upgrade, run `pip install .` in a newer copy of the project."
    )


def damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged or truncated ({type(error).__name__}: {error}). Copy it again from "
        "its source, or use a backup."
    )


def _as_json(node: Node, path: str, arrays: dict[str, np.ndarray]) -> Node:
    if isinstance(node, dict):
        return {name: _as_json(part, f"{path}.{name}", arrays) for name, part in node.items()}
    if isinstance(node, tuple | list):
        return [_as_json(part, f"{path}.{index}", arrays) for index, part in enumerate(node)]
    if isinstance(node, np.ndarray | jax.Array) and node.dtype.kind in "biufcV":
        # .npy lacks bfloat16, which an optimiser's state may hold.
        arrays[f"{path}.npy"] = np.asarray(node, np.float32 if node.dtype.kind == "V" else None)
        return {"type": "array", "file": f"{path}.npy"}
    node = node.value if isinstance(node, enum.Enum) else node  # a file names no user's class
    value = node.item() if isinstance(node, np.generic) else node
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": repr(value)}
    if isinstance(value, datetime.timedelta):
        return {"type": "timedelta", "microseconds": value // _MICROSECOND}
    for name, kind in _TIMES.items():
        if isinstance(value, kind):
            return {"type": name, "text": value.isoformat()}
    if isinstance(value, bytes):
        return {"type": "bytes", "hex": value.hex()}
    if isinstance(value, int | float | str | None):
        return value
    raise TypeError(
        f"`save` cannot store {path}, which is of class {type(value).__name__}. Use the library's "
        "own models, and for keys and options use numbers, strings, bytes, dates or tuples of "
        "these."
    )


def _from_json(content: Node, archive: zipfile.ZipFile) -> Node:
    def array(node: Node) -> np.ndarray:
        array = np.lib.format.read_array(io.BytesIO(archive.read(node["file"])), allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    scalars = {"float": lambda n: float(n["text"]), "bytes": lambda n: bytes.fromhex(n["hex"])}
    scalars["timedelta"] = lambda n: n["microseconds"] * _MICROSECOND
    scalars |= dict.fromkeys(_TIMES, lambda n: _TIMES[n["type"]].fromisoformat(n["text"]))
    return rewrite(content, {"array": array, **scalars})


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
