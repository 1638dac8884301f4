"""What differs between the databases: literals, how raw cells are read, and limits."""

import math
import re
import string
from abc import ABC, abstractmethod

from foldwise.models.graph import Obstacle
from foldwise.table.values import MISSING_MARKERS

# Unicode's white space, which is what `tidied` strips.
_SPACES = "\t\n\v\f\r \x85\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ISO_DAY = r"^ *[0-9]{4}-[0-9][0-9]-[0-9][0-9]"
_ZONE = r":[0-9][0-9]([.][0-9]+)? *([A-Za-z]|[-+][0-9])"


class Dialect(ABC):
    title: str
    double = "DOUBLE"
    character = "chr"
    largest = "greatest"
    fence = ""  # ends a step, so that its expressions are not copied into each later use
    padding = 0  # steps that only pass rows on
    max_columns: int
    max_branches = 300_000  # of all CASE expressions, for each of which the planner needs time and memory
    max_nesting = 100  # of CASE in CASE

    def name(self, name: str) -> str:
        if not name or re.search("[\0\ud800-\udfff]", name):
            raise Obstacle(f"{name!r} cannot be a name in {self.title}", "Rename it")
        return '"' + name.replace('"', '""') + '"'

    def output_name(self, name: str) -> str:
        return self.name(name)

    def folded(self, name: str) -> str:
        """Equal for names that the database takes for one."""
        return name.translate(_LOWER_ASCII)

    def holds(self, text: str) -> bool:
        return True

    def text(self, value: str) -> str:
        """Control characters go by number, since editors and clients change line ends."""
        pieces = re.split("([\0-\x1f])", value)
        parts = [
            f"{self.character}({ord(piece)})" if index % 2 else self._quoted(piece)
            for index, piece in enumerate(pieces)
            if piece
        ]
        return f"({' || '.join(parts)})" if len(parts) > 1 else next(iter(parts), "''")

    def _quoted(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def bound(self, literal: str, column: str = "") -> str:
        """One of a great many literals, such as those that trees compare with `column`."""
        return literal

    def trimmed(self, text: str) -> str:
        return f"trim({text}, {self.text(_SPACES)})"

    def number(self, cell: str, column: str) -> str:
        """NaN would compare as the largest number."""
        return f"nullif(CAST({cell} AS {self.double}), CAST('NaN' AS {self.double}))"

    @abstractmethod
    def literal(self, value: float) -> str:
        """Exactly this double, or NULL for NaN."""

    @abstractmethod
    def seconds(self, cell: str, column: str) -> str:
        """Since 1970, whatever the session's time zone. Text that is not ISO 8601 is an error."""


class DuckDB(Dialect):
    title = "DuckDB"
    max_columns = 10_000

    def literal(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST({'NULL' if math.isnan(value) else self.text(repr(value))} AS DOUBLE)"
        return repr(value) if "e" in repr(value) else f"{value!r}e0"  # with no exponent, it would be a DECIMAL

    def seconds(self, cell: str, column: str) -> str:
        text = f"CAST({cell} AS VARCHAR)"
        return (
            f"CAST(CASE WHEN NOT regexp_matches({text}, '{_ISO_DAY}') THEN error({self.text(_not_a('date', column))})"
            f" WHEN regexp_matches({text}, '{_ZONE}') THEN epoch_us(CAST({cell} AS TIMESTAMPTZ))"
            f" ELSE epoch_us(CAST({cell} AS TIMESTAMP)) END AS DOUBLE) / 1e6"
        )


class PostgreSQL(Dialect):
    title = "PostgreSQL"
    double = "float8"
    # The planner takes a limit that it cannot see for a tenth of the rows and cost. After the padding, no table looks
    # dear enough for JIT, which would compile a large model for many minutes, and which a query cannot switch off.
    fence = " LIMIT (SELECT NULL::bigint)"
    padding = 8
    max_columns = 1_664
    _NAME_BYTES = 63

    def output_name(self, name: str) -> str:
        if self.folded(name) != name:
            raise Obstacle(f"PostgreSQL would cut the name {name!r} to {self._NAME_BYTES} bytes", "Shorten it")
        return self.name(name)

    def folded(self, name: str) -> str:
        return name.encode(errors="replace")[: self._NAME_BYTES].decode(errors="ignore")

    def holds(self, text: str) -> bool:
        return "\0" not in text

    def _quoted(self, value: str) -> str:
        """What a backslash means in a plain string depends on a setting."""
        return "E" * ("\\" in value) + super()._quoted(value.replace("\\", "\\\\"))

    def trimmed(self, text: str) -> str:
        """In a database with no encoding, `trim` would take the bytes of a character one by one."""
        spaces = f"({'|'.join(_SPACES)})+"
        return f"regexp_replace({text}, {self.text(f'^{spaces}|{spaces}$')}, '', 'g')"

    def literal(self, value: float) -> str:
        return "NULL::float8" if math.isnan(value) else f"'{value!r}'::float8"

    def seconds(self, cell: str, column: str) -> str:
        kind, text = f"pg_typeof({cell})::text", f"{cell}::text"
        return (
            f"CAST(CASE WHEN {kind} IN ('date', 'timestamp without time zone')"
            f" THEN extract(epoch FROM {cell}::timestamp)"
            f" WHEN {kind} = 'timestamp with time zone' THEN extract(epoch FROM {cell}::timestamptz)"
            f" WHEN {text} !~ '{_ISO_DAY}' THEN CAST({self.text(_not_a('date', column) + ': ')} || {text} AS numeric)"
            f" WHEN {text} ~ '{_ZONE}' THEN extract(epoch FROM {cell}::timestamptz)"
            f" ELSE extract(epoch FROM {cell}::timestamp) END AS float8)"
        )


class SQLite(Dialect):
    title = "SQLite"
    double = "REAL"
    character = "char"
    largest = "max"
    fence = " LIMIT -1 OFFSET 0"
    max_columns = 2_000
    max_branches = 1_000_000
    max_nesting = 11  # before 3.46 the parser's stack has 100 slots, and each level takes six

    def literal(self, value: float) -> str:
        """SQLite does not always round the shortest spelling back to the same double."""
        if not math.isfinite(value):
            return "NULL" if math.isnan(value) else f"{'-' * (value < 0)}9e999"
        digits = f"{value:.18g}"
        return digits if "." in digits or "e" in digits else f"{digits}.0"

    def bound(self, literal: str, column: str = "random()") -> str:
        """SQLite looks for each constant operand among all earlier ones, in quadratic time. This is not one."""
        return f"coalesce({literal},{column})"

    def number(self, cell: str, column: str) -> str:
        """A cast alone would read any word as 0. Comparing with a cast converts only text that is wholly a number."""
        return (
            f"CASE WHEN {cell} = CAST({cell} AS NUMERIC) THEN CAST({cell} AS REAL) {self._else(cell, 'number', column)}"
        )

    def seconds(self, cell: str, column: str) -> str:
        """`strftime` would round to milliseconds, so it is not shown the fraction."""
        rest = f"substr({cell}, 20)"
        whole = f"strftime('%s', substr({cell}, 1, 19) || ltrim({rest}, '.0123456789'))"
        micros = f"round(CASE WHEN {rest} GLOB '.*' THEN CAST({rest} AS REAL) ELSE 0 END * 1e6)"
        return (
            f"CASE WHEN typeof({cell}) = 'integer' AND {cell} BETWEEN 1e8 AND 9999999999 THEN CAST({cell} AS REAL)"
            f" WHEN {cell} GLOB '[0-9][0-9][0-9][0-9]-*' AND julianday({cell}) NOT NULL THEN"
            f" (coalesce({whole}, strftime('%s', {cell})) * 1e6 + {micros}) / 1e6 {self._else(cell, 'date', column)}"
        )

    def _else(self, cell: str, noun: str, column: str) -> str:
        """A query has no RAISE, but the error for a bad JSON path quotes the path."""
        markers = ", ".join(map(self.text, sorted(MISSING_MARKERS)))
        return (
            f"WHEN {cell} IS NULL OR lower(trim({cell})) IN ({markers}) THEN NULL"
            f" ELSE json_extract('0', {self.text(_not_a(noun, column) + ': ')} || {cell}) END"
        )


def _not_a(noun: str, column: str) -> str:
    return f"Column {column} has a cell that is not {'an ISO 8601' if noun == 'date' else 'a plain'} {noun}"


DIALECTS: dict[str, Dialect] = {"duckdb": DuckDB(), "sqlite": SQLite(), "postgres": PostgreSQL()}
DIALECTS["postgresql"] = DIALECTS["postgres"]
