"""A fitted kernel model is a kernel expansion: f(x) = Σ weight·K(vector, x) + intercept, over its support vectors."""

from dataclasses import fields
from functools import cached_property

import numpy as np

from foldwise.models.svm import tiles
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.runtime.threads import map_tasks, spans
from foldwise.store.checks import require, require_array
from foldwise.store.records import record

_QUERIES_PER_TASK = 2048
_MIN_QUERIES_PER_TASK = 256


@record("kernel_expansion", eq=False)
class KernelExpansion:
    """The vectors come in groups (a classifier's classes), and each group adds to a few of the outputs."""

    kernel: KernelFunction
    vectors: np.ndarray  # (vectors, columns) float64
    starts: np.ndarray  # (groups + 1,) int64: each group's first vector
    weights: np.ndarray  # (vectors, width) float64
    outputs: np.ndarray  # (groups, width) int64: the output that each column of a group's weights adds to
    intercepts: np.ndarray  # (outputs,) float64
    is_single: bool = False  # whether float32 kernel values are accurate enough
    scale: float = 1.0  # of the sums. Folded into the weights, it could leave the range of float32.

    def __post_init__(self) -> None:
        require_array(self, "vectors", np.float64, None, None)
        require_array(self, "starts", np.int64, None, below=len(self.vectors) + 1)
        require_array(self, "weights", np.float64, len(self.vectors), None)
        require_array(self, "intercepts", np.float64, None)
        shape = len(self.starts) - 1, self.weights.shape[1]
        require_array(self, "outputs", np.int64, *shape, below=len(self.intercepts))
        require(self, "is_single", self.kernel.name == "rbf" or not self.is_single)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.kernel.centre(self.vectors)

    @cached_property
    def _prepared(self) -> np.ndarray:
        return self.kernel.prepare(self.vectors, self._centre, np.float32 if self.is_single else np.float64)

    @cached_property
    def _groups(self) -> list[tiles.RowBatch]:
        ranges = zip(self.starts[:-1], self.starts[1:], strict=True)
        return [tiles.uncached_sources(np.arange(*ends, dtype=np.int64), self.weights[slice(*ends)]) for ends in ranges]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(outputs, columns): a linear kernel's weights of the columns."""
        coefficients = np.zeros((len(self.intercepts), self.vectors.shape[1]))
        for outputs, group in zip(self.outputs, self._groups, strict=True):
            coefficients[outputs] += np.einsum("vo,vc->oc", group.weights, self.vectors[group.rows] - self._centre)
        return coefficients

    def predict(self, features: np.ndarray, threads: int = 1, log_scale: np.ndarray | None = None) -> np.ndarray:
        """(rows, outputs). For the RBF kernel, each row's kernel values can be multiplied by exp(`log_scale`)."""
        if features.ndim != 2 or features.shape[1] != self.vectors.shape[1]:
            raise ValueError(f"The model takes {self.vectors.shape[1]} columns, not shape {features.shape}.")
        if self.kernel.name == "linear":
            return np.einsum("rc,oc->ro", features, self.coefficients) * self.scale + self.intercepts
        scores, prepared, groups = np.empty((len(features), len(self.intercepts))), self._prepared, self._groups
        data = self.kernel.bind(prepared)

        def predict_span(span: tuple[int, int]) -> None:
            queries = self.kernel.prepare(features[slice(*span)], self._centre, prepared.dtype)
            if log_scale is not None:
                queries[:, -1] += log_scale[slice(*span)]
            panels, sums = tiles.to_panels(queries), np.zeros((len(self.intercepts), len(queries)))
            for outputs, group in zip(self.outputs, groups, strict=True):
                sums[outputs] += tiles.weighted_sums(data, panels, group, 1)[:, : len(queries)]
            sums *= self.scale
            np.add(sums.T, self.intercepts, out=scores[slice(*span)])

        tasks = -(-len(features) // (_QUERIES_PER_TASK * threads)) * threads
        size = max(_MIN_QUERIES_PER_TASK, -(-len(features) // max(tasks, 1)))
        map_tasks(predict_span, spans(len(features), size), threads)
        return scores
