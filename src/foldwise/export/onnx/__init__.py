"""A model as an ONNX graph. Importing this needs the onnx extra."""

from foldwise.engines.svm.probability import Calibrated
from foldwise.export.onnx.distances import neighbours, support_vectors
from foldwise.export.onnx.graph import OnnxGraph
from foldwise.export.predictors import Translators
from foldwise.export.translation import SHARED, translate
from foldwise.families.knn import NeighborVote
from foldwise.families.svm import KernelRegression
from foldwise.fitted.record import Fitted

_OWN: Translators = {
    NeighborVote: neighbours,
    Calibrated: support_vectors,
    KernelRegression: support_vectors,
}


def to_onnx(fitted: Fitted, coverage: float | None) -> bytes:
    return translate(fitted, OnnxGraph(fitted.schema), SHARED | _OWN, coverage)
