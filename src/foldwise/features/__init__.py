"""Encoders: learned from the training rows of one fold, they turn inputs into what a family's engine takes."""

from foldwise.features.crosses import CrossedEncoder
from foldwise.features.encoders import BayesEncoder, DenseEncoder, Encoder, LinearEncoder, Matrix, Parts, TreeEncoder
from foldwise.features.weighing import WeightedEncoder

__all__ = [
    "BayesEncoder",
    "CrossedEncoder",
    "DenseEncoder",
    "Encoder",
    "LinearEncoder",
    "Matrix",
    "Parts",
    "TreeEncoder",
    "WeightedEncoder",
]
