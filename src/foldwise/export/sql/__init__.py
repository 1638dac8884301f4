"""A model as one SQL query."""

from collections.abc import Sequence

from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.graph import SqlGraph
from foldwise.export.translation import translate
from foldwise.fitted.record import Fitted
from foldwise.models.graph import Obstacle


def to_sql(
    fitted: Fitted, dialect: Dialect, table: Sequence[str], carried: Sequence[str], coverage: float | None
) -> bytes:
    """`table` is its name, after its schema if it has one."""
    seen: dict[str, str] = {}
    for name in (column.name for column in fitted.schema.columns):
        if (other := seen.setdefault(dialect.folded(name), name)) != name:
            raise Obstacle(f"{dialect.title} cannot tell column {name!r} from {other!r}", "Rename one, and fit again")
    return translate(fitted, SqlGraph(dialect, table, carried), coverage)
