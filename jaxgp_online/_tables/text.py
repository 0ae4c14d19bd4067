"""The lines of a file or of standard input."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator

import chardet

from .notes import Note, TableError

LONGEST_LINE = 1_000_000
HEAD = 1 << 19  # the bytes that tell the encoding
PIPED_HEAD = 1 << 16  # fewer, so that rows come out while a slow pipe is still open
# A table has too few words to tell code pages apart: given them all, the library took a third of
# small Western files for something else, and two files of one source for different things.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BEYOND_ASCII = bytes(range(128, 256))
_ODD = re.compile(r"(?P<binary>[\x00-\x08])|[\ufffd\ufeff]")


def read_lines(file: io.BufferedReader, encoding: str | None, note: Note) -> Iterator[str]:
    """The lines without their ends. The encoding is told from what `file` has in its buffer."""
    text = None
    try:
        if file.peek().startswith(b"\x1f\x8b"):
            file = io.BufferedReader(gzip.GzipFile(fileobj=file), HEAD)  # type: ignore[type-var]
        sample = file.peek()
        if len(sample) >= PIPED_HEAD:  # it may end in half a letter, which looks like Windows-1252
            sample = sample.rstrip(_BEYOND_ASCII) or sample
        found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=HEAD)
        encoding = encoding or (found["encoding"] or "ascii").replace("ascii", "utf-8")
        if encoding == "Windows-1252":
            note("read the text as Windows-1252; for another code page, pass --encoding")
        text, is_damaged = io.TextIOWrapper(file, encoding, "replace"), False
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 2), ""), 1):
            if not (odd := _ODD.search(line)):
                yield line.removesuffix("\n")
                continue
            if odd["binary"]:
                raise TableError("this is a binary file (a workbook or archive?); save it as CSV")
            if "\ufffd" in line and not is_damaged:
                is_damaged = True
                note(f"line {number} has letters that could not be read; name the --encoding")
            # Where files were joined, each begins with its byte-order mark.
            yield from line.removesuffix("\n").strip("\ufeff").split("\ufeff")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TableError("the gzip data is truncated or damaged; copy the file again") from error
    finally:
        if text is not None:
            text.close()
