"""A file as a grid of text: finds the separator and the header, and nothing of their meaning."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fusiond import limits
from fusiond.errors import InputError

_SEPARATORS = ",;\t| "
_SAMPLE_LINES = 60
_LONGEST_LINE = 16 << 20
_KNOWN_NAMES = {"attempt", "time", "label", "claim", "subject", "expert", "score"}
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|-?inf|nan", re.IGNORECASE)
_HEADERLESS = {
    4: ["claimed_id", "real_id", "test_label", "score"],
    5: ["claimed_id", "model_label", "real_id", "test_label", "score"],
}


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pl.DataFrame  # all text, under lower-case names
    spelling: dict[str, str]  # those names as the file has them
    separator: str
    first_line: int  # the line of the first row

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.first_line + row}: {message}")


def read_sheet(path: Path) -> Sheet:
    content = _content(path)
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    try:
        lines = [stream.readline(_LONGEST_LINE) for _ in range(_SAMPLE_LINES)]
        for number, line in enumerate(lines, 1):
            if len(line) == _LONGEST_LINE or "\0" in line:
                cause = "a NUL byte: save it as CSV UTF-8" if "\0" in line else "over 16 MiB"
                raise InputError(f"{path}, line {number}: {cause}")
        separator, skip, names = _layout(path, lines)
        if len(names) > limits.MAX_TABLE_COLUMNS:
            raise InputError(f"{path} has more than {limits.MAX_TABLE_COLUMNS} columns")
        cells = _grid(path, content, lines, separator, skip, len(names))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    # A column with no name is a row index or the padding of a spreadsheet.
    named = {c: n for c, n in zip(cells.columns, names, strict=False) if n and "Unnamed: " not in n}
    for name, count in Counter(name.lower() for name in named.values()).items():
        if count > 1:
            raise InputError(f"{path}, line {skip}: there are {count} columns named {name!r}")
    cells = pl.DataFrame([cells[column].alias(name.lower()) for column, name in named.items()])
    return Sheet(path, cells, {n.lower(): n for n in named.values()}, separator, skip + 1)


def _content(path: Path) -> bytes:
    packed = path.stat().st_size
    limit = limits.MAX_TABLE_BYTES
    if packed > limit:
        raise InputError(f"{path} is larger than {limit >> 30} GiB")
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    limit = min(limit, max(64 << 20, packed * limits.MAX_GZIP_RATIO))
    content = io.BytesIO()
    try:
        with gzip.open(path) as file:
            while content.write(file.read(1 << 24)):
                if content.tell() > limit:
                    raise InputError(f"{path} unpacks to over {limit >> 20} MiB: unpack it first")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    return content.getvalue()


def _split(line: str, separator: str) -> list[str]:
    cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator), [])
    return [cell.strip().strip('"') for cell in cells]


def _layout(path: Path, lines: list[str]) -> tuple[str, int, list[str]]:
    """The separator, how many lines come before the first row, and the columns' names."""
    # The line most like a header: it has known names, and the rows below it are as wide as it is.
    best: tuple[tuple[float, ...], str, int, list[str]] | None = None
    for separator in _SEPARATORS:
        rows = [(n, cells) for n, line in enumerate(lines) if any(cells := _split(line, separator))]
        for place, (number, names) in enumerate(rows[:20]):
            below = [cells for _, cells in rows[place + 1 :]]
            known = len(_KNOWN_NAMES.intersection(map(str.lower, names)))
            numbers = any(_NUMBER.fullmatch(cell) for cells in below[:5] for cell in cells)
            if any(map(_NUMBER.fullmatch, names)) and known < 2:
                continue
            if (known or numbers) and (
                separator != " " or (known and set(names).isdisjoint("#,;|"))
            ):
                alike = sum(len(cells) == len(names) for cells in below) / max(len(below), 1)
                rank = (len(names) > 1 and alike > 0.5, known, sum(map(bool, names)), number)
                if best is None or rank > best[0]:
                    best = rank, separator, number + 1, names
    if best and best[0][0] and best[0][1]:
        return best[1:]
    words = [(n, c) for n, line in enumerate(lines) if (c := line.split()) and c[0][0] != "#"]
    widths = {len(cells) if _NUMBER.fullmatch(cells[-1]) else 0 for _, cells in words[:5]}
    if len(widths) == 1 and (names := _HEADERLESS.get(widths.pop(), [])):
        return " ", words[0][0], names
    if best is None:
        raise InputError(f"{path} has no header row that names its columns")
    return best[1:]


def _grid(
    path: Path, content: bytes, lines: list[str], separator: str, skip: int, width: int
) -> pl.DataFrame:
    def read(columns: int, separator: str, quote: str | None) -> pl.DataFrame:
        return pl.read_csv(
            content,
            has_header=False,
            separator=separator,
            quote_char=quote,
            skip_lines=skip,
            eol_char="\r" if lines[0].endswith("\r") else "\n",
            schema={f"c{n}": pl.String for n in range(columns)},
            missing_columns="insert",
            raise_if_empty=False,
        )

    try:
        if separator != " ":
            # Rows may end in a separator that the header lacks.
            padding = _split("".join(lines[skip : skip + 1]), separator)[width:]
            grid = read(width + (0 if any(padding) else len(padding)), separator, '"')
            if any(column.str.strip_chars().str.len_bytes().any() for column in grid[:, width:]):
                raise pl.exceptions.ComputeError("a row is wider than the header")
            return grid
        words = read(1, "\0", None)["c0"].str.replace(r"^\s*#.*", "").str.extract_all(r"\S+")
        if not words.list.len().fill_null(0).is_in([0, width]).all():
            raise pl.exceptions.ComputeError("its rows are not of one width")
        columns = (words.list.get(n, null_on_oob=True).alias(f"c{n}") for n in range(width))
        return pl.DataFrame(list(columns))
    except pl.exceptions.PolarsError as error:
        cause = _odd_line(content, separator, skip, width) or f": {str(error).splitlines()[0]}"
        raise InputError(f"{path}{cause}") from None


def _odd_line(content: bytes, separator: str, skip: int, width: int) -> str | None:
    """polars does not say which line it could not read."""
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), 1):
        if number <= skip or line.startswith("#"):
            continue
        cells = _split(line, separator)
        if any(cells[width:]) or (separator == " " and 0 < len(cells) < width):
            return f", line {number}: {len(cells)} cells, where the table has {width} columns"
        if separator != " " and line.count('"') % 2:
            return f", line {number}: a quote is not closed"
    return None
