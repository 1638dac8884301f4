"""Fitted encoders, which turn inputs into the matrix that a predictor takes. `foldwise.features` fits them.

Each encoder's file states its column layout once, and builds from it the matrix (`transform`), the operations of an
exported graph (`translate`) and the input columns behind each encoded one (`sources`).
"""

from foldwise.models.encoders.base import Encoder as Encoder
from foldwise.models.encoders.base import Matrix as Matrix
from foldwise.models.encoders.bayes import BayesEncoder as BayesEncoder
from foldwise.models.encoders.crossed import CrossedEncoder as CrossedEncoder
from foldwise.models.encoders.dense import DenseEncoder as DenseEncoder
from foldwise.models.encoders.dense import LinearEncoder as LinearEncoder
from foldwise.models.encoders.dense import WeightedEncoder as WeightedEncoder
from foldwise.models.encoders.tree import TreeEncoder as TreeEncoder
