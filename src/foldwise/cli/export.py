"""`foldwise export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from foldwise.cli.arguments import ModelFile, check_destination


def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="A file that ends in .onnx or .sql.", readable=False)],
    dialect: Annotated[str, Option(help="For SQL: duckdb, sqlite or postgres.")] = "duckdb",
    table: Annotated[str, Option(help="For SQL: the table or view to read.")] = "rows",
    schema: Annotated[str | None, Option(help="For SQL: the table's schema.")] = None,
    carry: Annotated[
        list[str] | None, Option(metavar="COL", help="For SQL: a column to copy, such as a key. Repeatable.")
    ] = None,
) -> None:
    """Write a model as ONNX or as one SQL query, from raw columns to the decision."""
    from foldwise.export import export
    from foldwise.fitted.file import load_fitted

    check_destination(out, [model])
    export(load_fitted(model), out, dialect, table if schema is None else [schema, table], carry or ())
