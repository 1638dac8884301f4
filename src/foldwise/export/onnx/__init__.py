"""A model as an ONNX graph. Importing this needs the onnx extra."""

from foldwise.export.onnx.graph import OnnxGraph
from foldwise.export.translation import translate
from foldwise.fitted.record import Fitted


def to_onnx(fitted: Fitted, coverage: float | None) -> bytes:
    return translate(fitted, OnnxGraph(fitted.schema), coverage)
