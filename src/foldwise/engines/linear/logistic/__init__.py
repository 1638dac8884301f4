"""Logistic regression: minimise Σ weight·log loss + l1·‖w‖₁ + l2·‖w‖²/2."""

from foldwise.engines.linear.logistic.fitting import LogisticFit, LogisticPath, penalty_of
from foldwise.engines.linear.logistic.objective import Labelled, Penalty

__all__ = ["Labelled", "LogisticFit", "LogisticPath", "Penalty", "penalty_of"]
