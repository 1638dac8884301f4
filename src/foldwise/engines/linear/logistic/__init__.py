"""Logistic regression: minimise Σ weight·log loss + l1·‖w‖₁ + l2·‖w‖²/2."""

from foldwise.engines.linear.logistic.fitting import LogisticPath, penalty_of
from foldwise.engines.linear.logistic.objective import Labelled, Penalty
from foldwise.engines.linear.logistic.path import LogisticFit

__all__ = ["Labelled", "LogisticFit", "LogisticPath", "Penalty", "penalty_of"]
