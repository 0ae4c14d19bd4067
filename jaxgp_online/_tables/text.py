"""The lines of a file or of standard input, a block at a time."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Generator, Iterator

import chardet

from .cells import TableError
from .notes import Note

LONGEST_LINE = 1_000_000
_BLOCK = 1 << 16
# A table has too few words to tell code pages apart: given them all, the library took a third of
# small Western files for something else, and two files of one source for different things.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BINARY = re.compile(r"[\x00-\x08]")


def read_lines(path: str, encoding: str | None, note: Note) -> Generator[str, None, None]:
    """The lines without their ends. The path "-" means standard input."""
    newlines, rest, count, damaged = io.IncrementalNewlineDecoder(None, True), "", 0, False
    for block in _decoded(_blocks(path), encoding, note):
        if _BINARY.search(block):
            raise TableError("this is a binary file (a workbook or archive?); save it as UTF-8 CSV")
        if "\ufffd" in block and not damaged:
            damaged, line = True, count + 1 + block.count("\n", 0, block.index("\ufffd"))
            note(f"line {line} has letters that could not be read; name the file's --encoding")
        *lines, rest = (rest + newlines.decode(block)).split("\n")
        yield from lines
        count += len(lines)
        if len(rest) > LONGEST_LINE:
            break  # It may never end, and this much is enough to refuse it.
    yield rest


def _decoded(blocks: Iterator[bytes], encoding: str | None, note: Note) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")("replace")
    undecided = encoding is None
    for block in blocks:
        if undecided:  # The first accent may come late in the file.
            found = chardet.detect(block, include_encodings=_ENCODINGS)["encoding"] or "ascii"
            if not (undecided := found == "ascii"):
                decoder = codecs.getincrementaldecoder(found)("replace")
            if found == "Windows-1252":
                note("read the text as Windows-1252; for another code page, pass --encoding")
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _blocks(path: str) -> Iterator[bytes]:
    try:
        with io.BufferedReader(sys.stdin.buffer if path == "-" else io.FileIO(path)) as file:  # type: ignore[type-var]
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            while block := stream.read(_BLOCK):
                yield block + stream.readline(_BLOCK)  # so as not to end within a letter
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TableError("the gzip data is truncated or damaged; copy the file again") from error
    except OSError as error:
        raise TableError(f"{error.strerror}; give the path of a readable file") from error
