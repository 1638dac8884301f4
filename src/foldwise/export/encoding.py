"""Moved."""

from foldwise.models.encoders.base import GraphInputs


class Columns(GraphInputs):  # SHIM: call `GraphInputs.of(graph, schema)`, and delete this file
    def __new__(cls, graph, schema):  # type: ignore[no-untyped-def]
        return GraphInputs.of(graph, schema)

    def __init__(self, graph, schema): ...  # type: ignore[no-untyped-def]
