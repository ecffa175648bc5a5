"""A column of text as numbers, names, flags or times. What is ambiguous is an error."""

import numpy as np
import polars as pl

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.tables.sheet import Sheet
from fusiond.text import FORMULA_START

_NOTHING = ["", "-", "na", "n/a", "#n/a", "nan", "none", "null"]
_FLAGS = dict.fromkeys(["true", "1", "1.0", "yes", "y", "t"], "yes")
_FLAGS |= dict.fromkeys(["false", "0", "0.0", "no", "n", "f"], "no")
_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d/%m/%y"]
_DATES += ["%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"]
_CLOCKS = [
    "%H:%M:%S%.f",
    "%H:%M:%S%.f%#z",
    "%H:%M:%S%.f %#z",
    "%H:%M",
    "%I:%M:%S%.f %p",
    "%I:%M %p",
]
_LATEST_TIME = 1e11
_SAMPLE = 1_000


def _complaint(sheet: Sheet, name: str, rows: pl.Series, problem: str) -> InputError:
    row = rows.fill_null(False).arg_true()[0]
    return sheet.error(row, f"{sheet.spelling[name]} is {sheet.cells[name][row][:40]!r}, {problem}")


def _tidy(column: pl.Series) -> pl.Series:
    text = column.str.strip_chars().str.strip_prefix("'").str.replace("\u2212", "-")
    return text.set(text.str.to_lowercase().is_in(_NOTHING).fill_null(False), None)


def _sample(sheet: Sheet, name: str) -> pl.Series:
    """From all through the column, since files are often sorted."""
    filled = sheet.cells[name].drop_nulls()
    return _tidy(filled.gather_every(len(filled) // _SAMPLE + 1)).drop_nulls()


def is_numeric(sheet: Sheet, name: str) -> bool:
    """Whether most cells look like numbers. Then one that is not is a mistake."""
    sample = _sample(sheet, name)
    looks = sample.str.contains(r"(?i)^[-+(]?([\d., \u00a0]*\d[.,]?(e[-+]?\d+)?|inf) ?[%)]?$")
    # A date, a version or an address has several points, and not between thousands.
    dotted = sample.str.contains(r"^\d+(\.\d+){2,}$") & ~sample.str.contains(r"^\d+(\.\d{3})+$")
    return 2 * (looks & ~dotted).sum() >= len(sample)


def is_empty(sheet: Sheet, name: str) -> bool:
    return sheet.cells[name].null_count() == len(sheet.cells)


def is_fractions(sheet: Sheet, name: str) -> bool:
    """Whether most cells are numbers, and some are not whole, as no id or label would be."""
    has_fraction = _sample(sheet, name).str.contains(r"\d*[.,]\d*[1-9]|\d[eE]-\d").any()
    return has_fraction and is_numeric(sheet, name)


def is_flags(sheet: Sheet, name: str) -> bool:
    return _sample(sheet, name).str.to_lowercase().is_in(list(_FLAGS)).all()


def numbers(sheet: Sheet, name: str) -> Floats:
    """NaN for an empty cell."""
    column = sheet.cells[name]
    parsed = column.cast(pl.Float64, strict=False)
    if parsed.null_count() == column.null_count():
        return parsed.to_numpy()
    text = _with_decimal_points(sheet, name, _tidy(column))
    parsed = text.str.strip_suffix("%").str.strip_chars().cast(pl.Float64, strict=False)
    bad = parsed.is_null() & text.is_not_null()
    if bad.any():
        raise _complaint(sheet, name, bad, "which is not a number")
    is_percent = text.str.ends_with("%").fill_null(False)
    return (parsed / 100).zip_with(is_percent, parsed).to_numpy()


def _with_decimal_points(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    commas = text.str.contains(",", literal=True)
    if not commas.any():
        return text
    if text.str.contains(".", literal=True).any():
        problem = "but the column has decimal points too: use one sign, and none for thousands"
        raise _complaint(sheet, name, commas, problem)
    thousands = text.filter(commas).str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all()
    if thousands and sheet.separator != ";":
        raise _complaint(sheet, name, commas, "which may be thousands: use a decimal point")
    return text.str.replace(",", ".")


def coded(column: pl.Series) -> Coded:
    categories = pl.Categories.random()
    # The categories keep their names only for as long as a series uses them.
    found = column.cast(pl.Categorical(categories))
    codes = found.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    names = categories.to_series()
    # Threads number the names in no fixed order, and results must not depend on it.
    first = np.full(len(names) + 1, len(codes))
    first[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    order = first[:-1].argsort()[: np.count_nonzero(first[:-1] < len(codes))]
    recode = np.full(len(first), -1, np.int32)
    recode[order] = np.arange(len(order))
    names = names.gather(order)
    clean = names.str.strip_chars().str.replace(f"^'({FORMULA_START})", "$1")
    result = Coded(names.to_list(), recode.take(codes))
    if (clean == names).all() and not (clean == "").any():
        return result
    return result.renamed([name or None for name in clean])


def texts(sheet: Sheet, name: str) -> Coded:
    return coded(sheet.cells[name])


def flags(sheet: Sheet, name: str) -> Bools:
    words = _tidy(sheet.cells[name]).str.to_lowercase()
    meant = words.replace_strict(_FLAGS, default=None, return_dtype=pl.String)
    bad = meant.is_null() & words.is_not_null()
    if bad.any():
        raise _complaint(sheet, name, bad, "which is neither true nor false")
    return (meant == "yes").fill_null(False).to_numpy()


def times(sheet: Sheet, name: str) -> Floats:
    """Seconds, from numbers or from dates with a time of day. With no zone, a date is in UTC."""
    return _seconds(sheet, name) if is_numeric(sheet, name) else _dates(sheet, name)


def _seconds(sheet: Sheet, name: str) -> Floats:
    seconds = numbers(sheet, name)
    too_late = abs(seconds) > _LATEST_TIME
    if too_late.any():
        raise _complaint(sheet, name, pl.Series(too_late), "which is too large to be seconds")
    # A spreadsheet counts days from 1900, with the time of day as a long fraction.
    are_recent_days = ((seconds > 40_000) & (seconds < 55_000)).all()
    if are_recent_days and 0 < np.ptp(seconds) < 400 and (seconds.round(3) != seconds).any():
        problem = "which may be a spreadsheet's days: save it as dates, or as seconds from 0"
        raise _complaint(sheet, name, pl.Series([True]), problem)
    return seconds


def _dates(sheet: Sheet, name: str) -> Floats:
    """Every form that fits the whole column must give the same times."""
    text = _tidy(sheet.cells[name]).str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"Z$", "+00")

    def parse(some: pl.Series, form: str) -> pl.Series:
        return some.str.to_datetime(form, time_unit="us", strict=False).dt.epoch("us")

    first = text.drop_nulls().head(1)
    forms = (f"{date} {clock}" for date in _DATES for clock in _CLOCKS)
    # Year 24 is a two-digit year read as a whole one.
    readings = [parse(text, form) for form in forms if (parse(first, form)[0] or -1) >= 0]
    whole = [reading for reading in readings if reading.null_count() == text.null_count()]
    if not whole:
        closest = min(readings, key=pl.Series.null_count) if readings else None
        bad = text.is_not_null() & (True if closest is None else closest.is_null())
        raise _complaint(sheet, name, bad, "which is not seconds or a date and time like the rest")
    for other in whole[1:]:
        differs = other != whole[0]
        if differs.any():
            raise _complaint(
                sheet, name, differs, "whose day and month are unclear: use YYYY-MM-DD"
            )
    return (whole[0] / 1e6).to_numpy()
