"""A file as a grid of text, with nothing yet known of what its columns mean."""

import csv
import io
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from fusiond import limits
from fusiond.columns.arrays import Ints
from fusiond.errors import InputError
from fusiond.tables.content import content_of, title_of
from fusiond.tables.layout import SPACES, Layout, find_layout, headerless_layout, split

_SAMPLE_LINES = 60
_PARQUET_START = b"PAR1"
_BYTES_PER_CELL = 16  # the least that polars takes for a string
_INDEX_NAMES = ("Unnamed: ", "__index_level_")  # what pandas calls a row index


@dataclass(frozen=True)
class Sheet:
    """The cells of one file. Its own columns are named in lower case, so that the ones which
    reading adds, in upper case, never clash with them."""

    title: str  # what messages call the file
    cells: pl.DataFrame  # all text
    spelling: dict[str, str]  # each column's name as the file has it
    separator: str | None = None  # None for Parquet
    first_line: int = 1  # the line of the first row
    has_header: bool = True  # if not, the columns are named by their numbers
    recognised: dict[str, str] = field(default_factory=dict)  # numbers taken from a known layout
    origin: Ints | None = None  # each row's place in the file, if rows were repeated
    notes: list[str] = field(default_factory=list)  # what was left out, for the user

    def where(self, row: int) -> str:
        place = row if self.origin is None else int(self.origin[row])
        unit = "line" if self.separator else "row"
        return f"{self.title}, {unit} {self.first_line + place}"

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.where(row)}: {message}")

    def leave_out(self, column: str, cause: str) -> None:
        self.notes.append(f"{self.title}: column {self.spelling[column]} is left out: {cause}")

    def with_columns(self, columns: dict[str, pl.Expr | pl.Series]) -> "Sheet":
        spelling = {name: name for name in columns} | self.spelling
        return replace(self, cells=self.cells.with_columns(**columns), spelling=spelling)

    def without(self, columns: Set[str]) -> "Sheet":
        kept = [name for name in self.cells.columns if name not in columns]
        spelling = {name: self.spelling[name] for name in kept}
        return replace(
            self, cells=self.cells.select(map(self.cells.get_column, kept)), spelling=spelling
        )


def read_sheet(path: Path, known: Set[str], headerless: bool = False) -> Sheet:
    """`known` are names of columns, in lower case, that help to find the header."""
    title = title_of(path)
    content = content_of(path)
    if content.startswith(_PARQUET_START):
        grid = _parquet_grid(title, content)
        return _named(Sheet(title, grid, {}), grid.columns)
    try:
        lines = _first_lines(title, content)
        layout = headerless_layout(lines) if headerless else find_layout(lines, known)
        if layout is None:
            raise InputError(f"{title} has no header row that names its columns")
        _check_width(title, len(layout.names))
        grid = _text_grid(title, content, lines, layout)
    except UnicodeDecodeError:
        raise InputError(f"{title} is not UTF-8 text: save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{title} is not a CSV file: {error}") from None
    sheet = Sheet(title, grid, {}, layout.separator, layout.skipped + 1, layout.has_header)
    if layout.title:
        sheet.notes.append(
            f"{title}: what is above line {sheet.first_line} is left out, as a title: "
            f"{layout.title[:40]!r}"
        )
    return _named(sheet, layout.names)


def _check_width(title: str, columns: int) -> None:
    if columns > limits.MAX_TABLE_COLUMNS:
        raise InputError(f"{title} has more than {limits.MAX_TABLE_COLUMNS} columns")


def _named(sheet: Sheet, names: list[str]) -> Sheet:
    """A column with no name is a row index or the padding of a spreadsheet."""
    named = [
        (column, name.strip())
        for column, name in zip(sheet.cells, names, strict=False)
        if name and not name.startswith(_INDEX_NAMES)
    ]
    for name, count in Counter(name.lower() for _, name in named).items():
        if count > 1:
            raise sheet.error(-1, f"there are {count} columns named {name!r}")
    cells = pl.DataFrame([column.alias(name.lower()) for column, name in named])
    return replace(sheet, cells=cells, spelling={name.lower(): name for _, name in named})


def _parquet_grid(title: str, content: bytes) -> pl.DataFrame:
    try:
        scan = pl.scan_parquet(io.BytesIO(content))
        kinds = scan.collect_schema()
        _check_width(title, len(kinds))
        rows = scan.select(pl.len()).collect().item()
        if rows * len(kinds) * _BYTES_PER_CELL > limits.MAX_TABLE_BYTES:
            raise InputError(f"{title} unpacks to over {limits.MAX_TABLE_BYTES >> 30} GiB")
        return pl.DataFrame([_as_text(column) for column in scan.collect()])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{title} is not a whole Parquet file: {cause}") from None


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        # Such as an embedding. It is then left out, or refused, like any other text.
        return pl.repeat(str(column.dtype), len(column), eager=True).alias(column.name)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    return column.cast(pl.String)


def _first_lines(title: str, content: bytes) -> list[str]:
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    lines = [stream.readline(limits.MAX_TABLE_LINE) for _ in range(_SAMPLE_LINES)]
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(f"{title}, line {number}: a NUL byte: save it as CSV UTF-8")
        if len(line) == limits.MAX_TABLE_LINE:
            raise InputError(f"{title}, line {number}: over {limits.MAX_TABLE_LINE >> 20} MiB")
    # Excel's hint of the separator is neither a header nor a row.
    if lines[0].startswith("sep="):
        lines[0] = lines[0][len(lines[0].rstrip("\r\n")) :]
    return lines


def _text_grid(title: str, content: bytes, lines: list[str], layout: Layout) -> pl.DataFrame:
    width = len(layout.names)

    def read(columns: int, separator: str, quote: str | None) -> pl.DataFrame:
        return pl.read_csv(
            content,
            has_header=False,
            separator=separator,
            quote_char=quote,
            skip_lines=layout.skipped,
            eol_char="\r" if lines[0].endswith("\r") else "\n",
            schema={f"c{n}": pl.String for n in range(columns)},
            missing_columns="insert",
            raise_if_empty=False,
        )

    try:
        if layout.separator == SPACES:
            return _split_on_spaces(read(1, "\0", None)["c0"], width)
        # Rows may end in a separator that the header lacks.
        first_row = "".join(lines[layout.skipped : layout.skipped + 1])
        padding = split(first_row, layout.separator)[width:]
        grid = read(width + (0 if any(padding) else len(padding)), layout.separator, '"')
        if any((column.str.strip_chars() != "").any() for column in grid[:, width:]):
            raise pl.exceptions.ComputeError("a row is wider than the header")
        return grid
    except pl.exceptions.PolarsError as error:
        cause = _odd_line(content, layout) or f": {str(error).splitlines()[0]}"
        raise InputError(f"{title}{cause}") from None


def _split_on_spaces(lines: pl.Series, width: int) -> pl.DataFrame:
    words = lines.str.replace(r"^\s*#.*", "").str.extract_all(r"\S+")
    if not words.list.len().fill_null(0).is_in([0, width]).all():
        raise pl.exceptions.ComputeError("its rows are not of one width")
    columns = (words.list.get(n, null_on_oob=True).alias(f"c{n}") for n in range(width))
    return pl.DataFrame([column.str.strip_chars('"') for column in columns])


def _odd_line(content: bytes, layout: Layout) -> str | None:
    """polars does not say which line it could not read."""
    width = len(layout.names)
    spaced = layout.separator == SPACES
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), 1):
        if number <= layout.skipped or line.startswith("#"):
            continue
        cells = split(line, layout.separator)
        if any(cells[width:]) or (spaced and 0 < len(cells) < width):
            return f", line {number}: {len(cells)} cells, where the table has {width} columns"
        if not spaced and line.count('"') % 2:
            return f", line {number}: a quote is not closed"
    return None
