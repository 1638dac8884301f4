"""`foldwise serve`."""

from foldwise.cli.arguments import ModelFile


def serve(model: ModelFile) -> None:
    """Answer HTTP requests with a model."""
    raise NotImplementedError
