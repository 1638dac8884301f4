"""A fitted model as an ONNX graph or an SQL query, from raw columns to the decision.

`translation` writes the model once, in the operations of `models.graph`, which `onnx` and `sql` each provide.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from foldwise.errors import InputError
from foldwise.export.refusals import refusal, require_families, require_no_text
from foldwise.export.sql.dialects import DIALECTS
from foldwise.export.sql.graph import SqlGraph
from foldwise.export.translation import translate
from foldwise.extras import require
from foldwise.families.base import ExportFormat
from foldwise.fitted.record import Fitted
from foldwise.models.graph import Graph, Obstacle
from foldwise.models.pipeline import FittedPipeline
from foldwise.store.output import PathLike, check_output, replacing
from foldwise.table.schema import Schema


def export(
    fitted: Fitted,
    path: PathLike,
    dialect: str = "duckdb",
    table: str | Sequence[str] = "rows",
    carry: str | Sequence[str] = (),
    coverage: float | None = None,
    *,
    model_file: Path | None = None,
) -> None:
    """Write `path` whole, or refuse. `table` is a name, or a schema and a name; `carry` names columns to copy.

    With `model_file`, a refusal gives its cure as a command for that file, and otherwise as a call.
    """
    suffix, carried = Path(path).suffix.lower(), _names(carry, "carry")
    if suffix not in (".onnx", ".sql"):
        raise InputError(f"Cannot tell the format of {str(path)!r}. End its name with .onnx or .sql.")
    if (database := DIALECTS.get(str(dialect).lower())) is None:
        raise InputError(f"There is no dialect {dialect!r}. Choose duckdb, sqlite or postgres.")
    if suffix == ".onnx" and carried:
        raise InputError("Only SQL can carry columns. ONNX answers rows in their order, so leave out carry.")
    if not (source := _names(table, "table")):
        raise InputError("The table has no name. Give one.")
    check_output(path)
    if coverage is not None:
        fitted.pipeline.conformal.bound(coverage)  # a mistake in it need not wait for the translation
    form: ExportFormat = "ONNX" if suffix == ".onnx" else "SQL"
    try:
        require_no_text(fitted)
        require_families(fitted, form)
        if form == "ONNX":
            content = translate(fitted.pipeline, _onnx_graph(fitted.schema), coverage)
        else:
            content = _query(fitted.pipeline, partial(SqlGraph, fitted.schema, database, source, carried), coverage)
    except Obstacle as obstacle:
        raise refusal(fitted, form, obstacle, model_file) from None
    with replacing(path) as stream:
        stream.write(content)


def _query(pipeline: FittedPipeline, graph: Callable[[bool], SqlGraph], coverage: float | None) -> bytes:
    """Written out for speed, unless only the compact form is within the database's limits."""
    try:
        return translate(pipeline, graph(False), coverage)
    except Obstacle as obstacle:
        if not obstacle.is_size:
            raise
    return translate(pipeline, graph(True), coverage)


def _onnx_graph(schema: Schema) -> Graph:
    require("onnx", "onnx")
    from foldwise.export.onnx import OnnxGraph

    return OnnxGraph(schema)


def _names(given: str | Sequence[str], option: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} is {given!r}. Give a name, or a list of names.")
    return list(names)
