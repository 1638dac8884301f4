"""`foldwise export`."""

from foldwise.cli.arguments import ModelFile


def export(model: ModelFile) -> None:
    """Write a model as ONNX or SQL."""
    raise NotImplementedError
