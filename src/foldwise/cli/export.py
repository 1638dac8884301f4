"""`foldwise export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from foldwise.cli.arguments import Coverage, ModelFile, check_destination


def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="A file that ends in .onnx or .sql.", readable=False)],
    dialect: Annotated[str, Option(help="For SQL: duckdb, sqlite or postgres.")] = "duckdb",
    table: Annotated[str, Option(help="For SQL: the table or view to read.")] = "rows",
    schema: Annotated[str | None, Option(help="For SQL: the table's schema.")] = None,
    carry: Annotated[
        list[str] | None, Option(metavar="COL", help="For SQL: a column to copy, such as a key. Repeatable.")
    ] = None,
    coverage: Coverage = None,
) -> None:
    """Write a model as ONNX or as one SQL query. It goes from raw columns to the decision."""
    from foldwise.export import export
    from foldwise.fitted.file import load_fitted
    from foldwise.pipeline.model import warn_of_time

    check_destination(out, [model])
    fitted, source = load_fitted(model), table if schema is None else [schema, table]
    export(fitted, out, dialect, source, carry or (), coverage, model_file=model)
    if coverage is not None:
        warn_of_time(fitted)
    reads = f", which reads the table {table!r} in {dialect}" if out.suffix.lower() == ".sql" else ""
    print(f"Wrote {out}{reads}")
