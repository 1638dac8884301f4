"""Fitting the encoders of `foldwise.models.encoders` on the training rows of one fold. `fitting` is the entry."""

from foldwise.models.encoders import BayesEncoder as BayesEncoder  # forward
from foldwise.models.encoders import CrossedEncoder as CrossedEncoder  # forward
from foldwise.models.encoders import DenseEncoder as DenseEncoder  # forward
from foldwise.models.encoders import Encoder as Encoder  # forward
from foldwise.models.encoders import LinearEncoder as LinearEncoder  # forward
from foldwise.models.encoders import Matrix as Matrix  # forward
from foldwise.models.encoders import TreeEncoder as TreeEncoder  # forward
from foldwise.models.encoders import WeightedEncoder as WeightedEncoder  # forward
from foldwise.models.encoders.bayes import MixedMatrix as Parts  # noqa: F401  # forward
