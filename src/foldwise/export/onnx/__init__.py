"""A model as an ONNX graph. Importing this needs the onnx extra."""

from foldwise.engines.network.model import Network
from foldwise.engines.svm.probability import Calibrated
from foldwise.export.onnx.distances import neighbours, support_vectors
from foldwise.export.onnx.graph import OnnxGraph
from foldwise.export.onnx.network import network
from foldwise.export.predictors import SHARED, Translators
from foldwise.export.translation import translate
from foldwise.families.knn import NeighborVote
from foldwise.families.svm import KernelRegression
from foldwise.fitted.record import Fitted

_OWN: Translators = {
    Network: network,
    NeighborVote: neighbours,
    Calibrated: support_vectors,
    KernelRegression: support_vectors,
}


def to_onnx(fitted: Fitted) -> bytes:
    return translate(fitted, OnnxGraph(fitted.schema), SHARED | _OWN)
