"""Encoders: learned from the training rows of one fold, they turn inputs into what a family's engine takes."""

from foldwise.features.calendar import Calendar
from foldwise.features.crosses import Axis, CrossedEncoder, Formula, Statistic
from foldwise.features.encoders import BayesEncoder, DenseEncoder, Encoder, LinearEncoder, Matrix, Parts, TreeEncoder
from foldwise.features.levels import Levels
from foldwise.features.scaling import Scaler
from foldwise.features.summaries import Summaries
from foldwise.features.text import Vocabulary
from foldwise.features.weighing import WeighedEncoder

ENCODER_TYPES = (
    *(BayesEncoder, DenseEncoder, LinearEncoder, TreeEncoder, WeighedEncoder),
    *(CrossedEncoder, Axis, Formula, Statistic),
    *(Calendar, Levels, Scaler, Summaries, Vocabulary),
)

__all__ = [
    "ENCODER_TYPES",
    "BayesEncoder",
    "CrossedEncoder",
    "DenseEncoder",
    "Encoder",
    "LinearEncoder",
    "Matrix",
    "Parts",
    "TreeEncoder",
    "WeighedEncoder",
]
