"""Numbers as people write them: with either decimal mark, grouped digits, currency, percent or accounting signs."""

import polars as pl

from foldwise.table.values import with_leftovers, without_nan

CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr|zł"
SYMBOLS = rf"(?:[A-Z]{{1,2}}\$|\p{{Sc}}|%|{CURRENCY_CODES})"
_CLOCK = r"(?i)^(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])m)?$"


def as_numbers(column: pl.Series, decimal: str = ".") -> pl.Series:
    """Float64 values. Symbols are dropped, so 5% is 5; true and false are 1 and 0; a time of day is in hours."""
    if column.dtype.is_temporal():
        column = column.cast(pl.String)
    if column.dtype != pl.String:
        return column.cast(pl.Float64)
    numbers = plain_numbers(column, decimal)
    return without_nan(with_leftovers(column, numbers, lambda text: _written_numbers(text, decimal)))


def plain_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Only the cells that have no symbols and no grouped digits."""
    pointed = text if decimal == "." else text.str.replace_many([".", ","], ["!", "."])
    return pointed.cast(pl.Float64, strict=False)


def _written_numbers(text: pl.Series, decimal: str) -> pl.Series:
    cell = pl.col("cell")
    bare = cell.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True)
    bare = bare.str.replace(rf"^\s*([-+(]?)\s*{SYMBOLS}\s*", "${1}").str.replace(rf"\s*{SYMBOLS}\s*([-)]?)\s*$", "${1}")
    signed = (
        cell.str.strip_chars().str.replace(r"^\(\s*([^-+].*?)\s*\)$", "-${1}").str.replace(r"^([\d.,' ]+)-$", "-${1}")
    )
    # With a decimal comma the marks trade places, after which one grammar serves.
    pointed = cell if decimal == "." else cell.str.replace_many([".", ","], [",", "."])
    mark = r"[, '\u2019]"
    is_grouped = cell.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(({mark}\d{{3}})+|(,\d\d)+,\d{{3}})(\.\d*)?$")
    digits = pl.when(is_grouped).then(cell.str.replace_all(mark, "")).otherwise(cell)
    frame = text.to_frame("cell").lazy()
    for step in (bare, signed, pointed):
        frame = frame.select(cell=step)
    boolean = cell.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None, return_dtype=pl.Float64)
    numbers = frame.select(pl.coalesce(digits.cast(pl.Float64, strict=False), boolean)).collect().to_series().alias("")
    return numbers.fill_null(_hours(text)) if text.str.contains(":", literal=True).any() else numbers


def _hours(text: pl.Series) -> pl.Series:
    parts = text.str.strip_chars().str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second = (pl.col(group).cast(pl.Float64, strict=False) for group in "123")
    hours = hour_of_day(hour, pl.col("4").str.to_lowercase()) + minute / 60 + second.fill_null(0) / 3600
    return parts.select(hours).to_series().alias("")


def hour_of_day(hour: pl.Expr, half: pl.Expr) -> pl.Expr:
    """`half` is "a", "p" or null."""
    return pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
