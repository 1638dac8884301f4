"""Texts as TF-IDF of unigrams and bigrams."""

from collections.abc import Sequence

import numpy as np

from foldwise.annotations import SparseMatrix
from foldwise.models.encoders.levels import Levels
from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.inputs import Words


@record("vocabulary")
class Vocabulary:
    """The terms of one text column: its words, then its pairs."""

    words: Levels
    pairs: np.ndarray  # ascending: the first word's slot times the number of words, plus the second's
    idf: np.ndarray  # each term's inverse document frequency

    def __post_init__(self) -> None:
        require_array(self, "pairs", np.int64, None)
        require_array(self, "idf", np.float64, len(self.words.values) + len(self.pairs), finite=True)
        if not ((self.idf >= 1).all() and (np.diff(self.pairs, prepend=-1) > 0).all()):
            raise ValueError("a vocabulary has pairs out of order, or an IDF below 1")

    def transform(self, texts: Words) -> SparseMatrix:
        """A SciPy CSR array of (1 + log count) times idf, in which each filled row has length 1."""
        matrix = count_terms(self.words, self.pairs, texts)
        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        matrix.data /= np.sqrt(np.bincount(rows, matrix.data**2))[rows]
        return matrix


def occurrences(words: Levels, texts: Words) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and slots of known words, and the rows and keys of their pairs."""
    slots, size = words.slots(texts.words).astype(np.int64), len(words.values)
    rows = np.repeat(np.arange(len(texts.starts) - 1), texts.lengths)
    known = slots < size
    paired = np.flatnonzero(known[:-1] & known[1:] & (rows[:-1] == rows[1:]))
    return [(rows[known], slots[known]), (rows[paired], slots[paired] * size + slots[paired + 1])]


def count_terms(words: Levels, pairs: np.ndarray, texts: Words) -> SparseMatrix:
    from scipy.sparse import csr_array  # a table without text need not pay for this import

    (word_rows, slots), (pair_rows, keys) = occurrences(words, texts)
    indices = np.searchsorted(pairs, keys)
    known = np.append(pairs, -1)[indices] == keys
    rows, width = len(texts.starts) - 1, len(words.values) + len(pairs)
    cells = np.concatenate([word_rows * width + slots, pair_rows[known] * width + len(words.values) + indices[known]])
    cells, counts = np.unique(cells, return_counts=True)
    starts = np.searchsorted(cells, np.arange(rows + 1) * width)
    return csr_array((counts.astype(np.float64), cells % max(width, 1), starts), shape=(rows, width))


def sparse_hstack(matrices: Sequence[np.ndarray | SparseMatrix]) -> SparseMatrix:
    from scipy import sparse

    return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
