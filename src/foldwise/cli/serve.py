"""`foldwise serve`."""

from typing import Annotated

from typer import Option

from foldwise.cli.arguments import ModelFile
from foldwise.extras import require
from foldwise.serve import MAX_BODY_MEGABYTES


def serve(
    model: ModelFile,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, help="Processes, each with a copy of the model.")] = 1,
    threads: Annotated[int | None, Option(help="For each worker.  [default: its share of the cores]")] = None,
    max_body_mb: Annotated[float, Option(help="The largest request.")] = MAX_BODY_MEGABYTES,
) -> None:
    """Answer HTTP requests with a model."""
    for module in ("fastapi", "uvicorn"):
        require(module, "serve")
    from foldwise.cli.progress import reporting
    from foldwise.serve.server import run_server

    run_server(model, host, port, workers, threads, max_body_mb, reporting())
