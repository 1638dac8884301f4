"""Temperature and sigmoid calibration: softmax(power * log p + offsets), by Newton's method.

With two classes and free offsets this is Platt's sigmoid on the log odds. With more, it is the bias-corrected
temperature scaling of Alexandari, Kundaje and Shrikumar (2020), which also undoes class weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.models.decision.calibrator import MAX_POWER

MIN_POWER = 0.01
MAX_OFFSET = 30.0
# Precisions of weak normal priors around "no change". They settle what the rows leave open.
POWER_PRIOR, OFFSET_PRIOR = 0.25, 0.25
MAX_STEPS, MAX_HALVINGS = 50, 20
NEAR = 0.5  # in nats over all rows: from here, one more step of Newton's is as good as converged


@dataclass(frozen=True)
class TemperatureScaling:
    """A convex problem in (power, offsets). Arrays hold classes first, since sums over few classes are slow in rows."""

    logs: np.ndarray  # (classes, rows), at most 0
    y: np.ndarray
    weight: np.ndarray
    true_logs: np.ndarray
    rival_logs: np.ndarray  # of the likeliest wrong class

    @classmethod
    def of(cls, prediction: np.ndarray, y: np.ndarray, weight: np.ndarray, floor: float) -> Self:
        logs = np.log(np.maximum(prediction.T, floor, order="C"))
        logs -= logs.max(axis=0)
        indices = y, np.arange(len(y))
        true_logs = logs[indices]
        logs[indices] = -np.inf
        rival_logs = logs.max(axis=0)
        logs[indices] = true_logs
        return cls(logs, y, weight, true_logs, rival_logs)

    def take(self, positions: np.ndarray) -> Self:
        parts = self.logs, self.y, self.weight, self.true_logs, self.rival_logs
        return type(self)(*(part.take(positions, axis=-1) for part in parts))

    def unchanged(self, with_offsets: bool) -> np.ndarray:
        """The parameters that change nothing: the power, then any offsets."""
        return np.append(1.0, np.zeros(len(self.logs) * with_offsets))

    def losses(self, parameters: np.ndarray) -> np.ndarray:
        """Each row's log loss."""
        true_scores = parameters[0] * self.true_logs + (parameters[1:][self.y] if len(parameters) > 1 else 0)
        return np.log(self._odds(parameters).sum(axis=0)) - true_scores

    def solve(self, start: np.ndarray) -> np.ndarray:
        """The best parameters, of the same kind as `start`."""
        observed, centre = self._observed()[: len(start)], self.unchanged(len(start) > 1)
        prior = np.where(centre, POWER_PRIOR, OFFSET_PRIOR)
        low, high = np.where(centre, MIN_POWER, -MAX_OFFSET), np.where(centre, MAX_POWER, MAX_OFFSET)

        def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            odds = self._odds(parameters)
            totals = odds.sum(axis=0)
            odds /= totals
            penalty = (prior * (parameters - centre) ** 2).sum() / 2
            return (self.weight * np.log(totals)).sum() - (observed * parameters).sum() + penalty, odds

        parameters, (loss, shares) = start, evaluate(start)
        for _ in range(MAX_STEPS):
            expected, curvature = self._moments(shares, len(start) > 1)
            gradient = expected - observed + prior * (parameters - centre)
            # A parameter that presses against its bound stays there, and the others move without it.
            free = np.where(gradient > 0, parameters > low, parameters < high)
            step = np.zeros(len(start))
            step[free] = np.linalg.solve((curvature + np.diag(prior))[np.ix_(free, free)], gradient[free])
            if (step * gradient).sum() < NEAR:
                return np.clip(parameters - step, low, high)
            for halvings in range(MAX_HALVINGS):
                trial = np.clip(parameters - step / 2**halvings, low, high)
                trial_loss, shares = evaluate(trial)
                if trial_loss < loss:
                    break
            else:
                break
            parameters, loss = trial, trial_loss
        return parameters

    def _odds(self, parameters: np.ndarray) -> np.ndarray:
        scores = self.logs * parameters[0]
        if len(parameters) > 1:
            scores += parameters[1:, None]
        return np.exp(scores, out=scores)

    def _observed(self) -> np.ndarray:
        """What the likelihood needs of the labels.

        As in Platt's method, one imagined mistake is spread over the rows: without it, rows that are all classed
        correctly would drive the power to infinity, and the first real mistake would be ruinous.
        """
        doubt = 1 / (self.weight.sum() + 2)
        smoothed = (1 - doubt) * self.true_logs + doubt * self.rival_logs
        return np.append((self.weight * smoothed).sum(), np.bincount(self.y, self.weight, len(self.logs)))

    def _moments(self, shares: np.ndarray, with_offsets: bool) -> tuple[np.ndarray, np.ndarray]:
        """The summed mean and covariance of (log p, class indicators) under each row's `shares`."""
        centred = self.logs - (means := np.einsum("kn,kn->n", shares, self.logs))
        weighted = shares * self.weight
        across = weighted * centred
        mean, variance = (self.weight * means).sum(), np.einsum("kn,kn->", across, centred)
        if not with_offsets:
            return np.array([mean]), np.array([[variance]])
        totals = weighted.sum(axis=1)
        curvature = np.diag(np.append(variance, totals))
        curvature[0, 1:] = curvature[1:, 0] = across.sum(axis=1)
        curvature[1:, 1:] -= np.einsum("kn,jn->kj", weighted, shares)  # BLAS's sums depend on its thread count
        return np.append(mean, totals), curvature
