"""Dates as seconds since 1970. A time with a zone or an offset is converted to UTC; one without is taken as written."""

import re

import polars as pl

from foldwise.table.numbers import hour_of_day
from foldwise.table.values import with_leftovers

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = "|".join(_MONTHS)
WEEKDAY = "mon|tue|wed|thu|fri|sat|sun"
_MONTH_ENDINGS = "tember|ember|ruary|uary|ober|ust|ch|il|e|t|y"
_DAY_AND_MONTH = rf"\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.|(\d\d?[- ]({MONTH})[a-z]*|({MONTH})[a-z]* \d\d?,?)[- ]"
# What is surely meant as a date, whether or not it can be read.
DATE_SHAPE = rf"(?i)^\s*(\d{{4}}[-/.]\d\d?[-/.]\d\d?|({_DAY_AND_MONTH})(\d\d|\d{{4}}))([T, ]+\d\d?:\d\d.*)?\s*$"
# Each rewrites a spelling towards three numbers joined by dashes, in which a named month is marked by an m.
_REWRITES = (
    (rf"^({WEEKDAY})[a-z]*\.?,?\s+", ""),
    (r"(\d)(st|nd|rd|th)\b( of)?", "${1}"),
    (rf"({MONTH})({_MONTH_ENDINGS})?\.?", "${1}"),
    (r"^(\d{4})年\s*(\d\d?)月\s*(\d\d?)日", "${1}-${2}-${3}"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0|(t.*| .*))?$", "${1}-${2}-${3}${4}"),
    (r"t(\d\d)(\d\d)(\d\d)", " ${1}:${2}:${3}"),
    (r"^((?:19|20)\d\d)[-/](\d\d)$", "${1}-${2}-01"),
    (rf"^({MONTH})[- ](\d{{4}})$", "${2}-${1}-01"),
    (rf"^({MONTH})[-/ ]+(\d\d?),?[-/ ]+(\d\d|\d{{4}})\b", "${2}-${1}-${3}"),
    (rf"^(\d+)[-/. ]*({MONTH}),?[-/ ]*(\d+)", "${1}-${2}-${3}"),
    (r"^(\d+)/(\d+)/(\d+)", "${1}-${2}-${3}"),
    # With points, short numbers are more likely a version than a date.
    (r"^(\d{4})\.(\d\d?)\.(\d\d?)", "${1}-${2}-${3}"),
    (r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4})", "${1}-${2}-${3}"),
    (r"^(\d\d)\.(\d\d)\.(\d\d)", "${1}-${2}-${3}"),
)
_PARTS = (
    r"^(?<first>[0-9]{1,2}|[0-9]{4})-(?<named>m)?(?<second>[0-9]{1,2})-(?<third>[0-9]{1,2}|[0-9]{4})"
    r"(?:[t,_\s]+(?:at )?(?<hour>[01]?[0-9]|2[0-4]):(?<minute>[0-5][0-9])(?::(?<seconds>[0-6][0-9](?:[.,][0-9]+)?))?"
    r"\s*(?:(?<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*(?:(?<sign>[-+])(?<ahead>[0-9]{1,2}):?(?<odd>[0-9]{2})?)?)?$"
)
# Shapes that Polars parses ten times faster than the general rule.
_QUICK_DAYS = {r"\d{4}-\d\d-\d\d": "%Y-%m-%d", r"\d\d/\d\d/\d{4}": "{0}/{1}/%Y", r"\d\d\.\d\d\.\d{4}": "{0}.{1}.%Y"}
_QUICK_TIMES = {"": "", r"\d\d:\d\d": "%H:%M", r"\d\d:\d\d:\d\d": "%H:%M:%S", r"\d\d:\d\d:\d\d\.\d+": "%H:%M:%S%.f"}
_QUICK_ZONES = {"": "", "Z": "Z", r"[-+]\d\d:?\d\d": "%#z"}
SHEET_DAY_OF_1970 = 25_569
_YEAR_1000 = -30_610_224_000
_FIRST_YEAR_OF_TWO_DIGITS = 1969  # as in POSIX


def as_seconds(column: pl.Series, order: str = "dmy") -> pl.Series:
    """Float64 seconds. `order` decides between day and month only where the year comes last."""
    if column.dtype.is_temporal():
        return _seconds(column)
    text = column.cast(pl.String)
    quick = pl.Series(dtype=pl.Float64).clear(len(text))
    if form := _quick_format(text, order):
        quick = _seconds(text.str.to_datetime(form, time_unit="us", strict=False, cache=False))
        if (is_early := quick < _YEAR_1000).any():  # %Y takes a year of two digits literally
            quick = quick.set(is_early.fill_null(False), None)
    return with_leftovers(text, quick, lambda distinct: _written_dates(distinct, order))


def _seconds(column: pl.Series) -> pl.Series:
    return pl.Series(column.dt.epoch("us").to_numpy() / 1e6, nan_to_null=True)


def _quick_format(text: pl.Series, order: str) -> str | None:
    head = [cell for cell in text.head(100).to_list() if cell and cell[0].isdigit()]
    first, is_fixed = head[0] if head else "", len({*map(len, head)}) == 1
    for day, day_form in _QUICK_DAYS.items():
        for time, time_form in _QUICK_TIMES.items():
            for zone, zone_form in _QUICK_ZONES.items():
                if match := re.fullmatch(f"{day}([T ]){time}{zone}" if time else f"{day}()", first):
                    if is_fixed and (fraction := re.search(r":\d\d\.((?:\d{3}){1,3})(?!\d)", first)):
                        time_form = f"%H:%M:%S.%{len(fraction[1])}f"  # a fixed width is parsed several times faster
                    return day_form.format(f"%{order[0]}", f"%{order[1]}") + match[1] + time_form + zone_form
    return None


def _written_dates(text: pl.Series, order: str) -> pl.Series:
    cell = pl.first().str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    for pattern, replacement in _REWRITES:
        cell = cell.str.replace(pattern, replacement)
    cell = cell.str.replace_many(list(_MONTHS), [f"m{number}" for number in range(1, 13)])
    parts = text.to_frame("cell").select(cell.str.extract_groups(_PARTS)).to_series().struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    def is_year(name: str) -> pl.Expr:
        return pl.col(name).str.len_bytes() == 4

    first, second, third = (pl.col(name).cast(pl.Int32) for name in ("first", "second", "third"))
    month_first = pl.col("named").is_null() & ~is_year("first") & (order == "mdy")
    recent = (third - _FIRST_YEAR_OF_TWO_DIGITS) % 100 + _FIRST_YEAR_OF_TWO_DIGITS
    year = pl.when(is_year("first")).then(first).when(is_year("third")).then(third)
    year = year.when(pl.col("third").str.len_bytes() == 2).then(recent)
    month = pl.when(month_first).then(first).otherwise(second)
    day = pl.when(is_year("first")).then(third).when(month_first).then(second).otherwise(first)
    date = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
    offset = (number("ahead") * 60 + number("odd")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = hour_of_day(number("hour"), pl.col("half")) * 60 + number("minute") - offset
    micros = date.dt.epoch("us") + (minutes * 60e6 + (number("seconds") * 1e6).round()).cast(pl.Int64)
    return _seconds(parts.select(micros.cast(pl.Datetime("us"))).to_series()).fill_null(_epoch_seconds(text))


def _epoch_seconds(text: pl.Series) -> pl.Series:
    """Counts of seconds, or of their thousandths, millionths or billionths, from 1973 to 2286; or a sheet's days."""
    digits = text.str.extract(r"^\s*([0-9]{9,10}(?:[0-9]{3}){0,3})(?:\.[0-9]*)?\s*$")
    seconds = digits.cast(pl.Float64) / 1000.0 ** ((digits.str.len_bytes().cast(pl.Int32) - 9) // 3)
    days = text.str.extract(r"^\s*([0-9]{5}(?:\.[0-9]*)?)\s*$").cast(pl.Float64)
    return seconds.fill_null(((days - SHEET_DAY_OF_1970) * 86_400).round())
