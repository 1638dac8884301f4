"""`foldwise explain`."""

from foldwise.cli.arguments import ModelFile


def explain(model: ModelFile) -> None:
    """Show what a model relies on, and why it predicts what it does for some rows."""
    raise NotImplementedError
