"""A gradient-boosted model: trees whose sum is a raw score, and the loss that says what the score means."""

from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.objectives.links import IDENTITY, LOG, Link, class_link
from foldwise.store.records import record

SQUARED, PINBALL, POISSON, GAMMA, BINARY, MULTICLASS = range(6)
_KINDS = {"squared_error": SQUARED, "absolute_error": PINBALL, "quantile": PINBALL, "poisson": POISSON, "gamma": GAMMA}


@record("boosting_loss")
class BoostingLoss:
    name: str
    classes: int = 0
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if self.name not in ("log_loss", *_KINDS) or (self.name == "log_loss") != (self.classes >= 2):
            raise ValueError(f"there is no loss {self.name!r} for {self.classes} classes")

    @classmethod
    def of(cls, classes: int, name: str | None = None) -> Self:
        """By default the log loss for classes, and the squared error for numbers."""
        return cls(name or ("log_loss" if classes else "squared_error"), classes)

    @property
    def kind(self) -> int:
        return _KINDS.get(self.name, BINARY if self.classes == 2 else MULTICLASS)

    @property
    def outputs(self) -> int:
        """Raw scores for each row, and so trees in each round."""
        return self.classes if self.classes > 2 else 1

    @property
    def link(self) -> Link:
        return class_link(self.outputs) if self.classes else LOG if self.kind in (POISSON, GAMMA) else IDENTITY


@record("boosted_trees")
class BoostedTrees:
    trees: TreeEnsemble
    loss: BoostingLoss

    def __post_init__(self) -> None:
        if len(self.trees.start) != self.loss.outputs or len(self.trees.outputs) % self.loss.outputs:
            raise ValueError("the trees do not match their loss")

    @property
    def rounds(self) -> int:
        return len(self.trees.outputs) // self.loss.outputs

    def first(self, rounds: int) -> Self:
        return replace(self, trees=self.trees.select(np.arange(min(rounds, self.rounds) * self.loss.outputs)))

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values."""
        return self.loss.link.inverse(self.trees.predict(features, threads))
