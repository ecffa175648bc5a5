"""The bytes of a table: from a file or standard input, unpacked, and of a bounded size."""

import gzip
import io
import sys
import zlib
from pathlib import Path

from fusiond import limits
from fusiond.errors import InputError

STANDARD_INPUT = Path("-")
_GZIP_START = b"\x1f\x8b"
_BYTES_AT_ONCE = 1 << 24


def title_of(path: Path) -> str:
    """What messages call it."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def content_of(path: Path) -> bytes:
    content = _stored(path)
    if not content.startswith(_GZIP_START):
        return content
    limit = max(limits.ALWAYS_UNPACKED_BYTES, len(content) * limits.MAX_GZIP_RATIO)
    limit = min(limit, limits.MAX_TABLE_BYTES)
    too_large = f"{title_of(path)} unpacks to over {limit >> 20} MiB: unpack it first"
    try:
        with gzip.open(io.BytesIO(content)) as file:
            return _at_most(file, limit, too_large)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{title_of(path)} is not a whole gzip file: {error}") from None


def _stored(path: Path) -> bytes:
    limit = limits.MAX_TABLE_BYTES
    too_large = f"{title_of(path)} is larger than {limit >> 30} GiB"
    if path == STANDARD_INPUT:
        assert isinstance(sys.stdin.buffer, io.BufferedIOBase)
        return _at_most(sys.stdin.buffer, limit, too_large)
    if not path.is_file():
        # A pipe has no size to ask for.
        with path.open("rb") as pipe:
            return _at_most(pipe, limit, too_large)
    if path.stat().st_size > limit:
        raise InputError(too_large)
    return path.read_bytes()


def _at_most(file: io.BufferedIOBase, limit: int, too_large: str) -> bytes:
    content = io.BytesIO()
    while content.write(file.read(_BYTES_AT_ONCE)):
        if content.tell() > limit:
            raise InputError(too_large)
    return content.getvalue()
