"""Texts as TF-IDF of words and of pairs of neighbouring words."""

from typing import Any, Self

import numpy as np

from foldwise.features.levels import Levels
from foldwise.store.checks import require_array
from foldwise.store.records import record
from foldwise.table.inputs import Words

MAX_WORDS = MAX_PAIRS = 20_000
MIN_USES_OF_WORD, MIN_USES_OF_PAIR = 2, 3
MAX_LEARNING_TEXTS = 50_000


@record("vocabulary")
class Vocabulary:
    """The terms of one text column: its words, then its pairs."""

    words: Levels
    pairs: np.ndarray  # ascending: the first word's slot times the number of words, plus the second's
    rarity: np.ndarray  # each term's inverse document frequency

    def __post_init__(self) -> None:
        require_array(self, "pairs", np.int64, None)
        require_array(self, "rarity", np.float64, len(self.words.values) + len(self.pairs), finite=True)
        if not ((self.rarity >= 1).all() and (np.diff(self.pairs, prepend=-1) > 0).all()):
            raise ValueError("a vocabulary has pairs out of order, or a rarity below 1")

    @classmethod
    def learn(cls, texts: Words) -> Self:
        rows = len(texts.lengths)
        texts = texts.take(np.arange(0, rows, -(-rows // MAX_LEARNING_TEXTS)))
        words = Levels.learn(texts.words, MIN_USES_OF_WORD, MAX_WORDS)
        keys, uses = np.unique(_occurrences(words, texts)[1][1], return_counts=True)
        commonest = np.argsort(-uses, kind="stable")[:MAX_PAIRS]
        pairs = np.sort(keys[commonest[uses[commonest] >= MIN_USES_OF_PAIR]])
        counts = _counts(words, pairs, texts)
        documents = np.bincount(counts.indices, minlength=counts.shape[1])
        return cls(words, pairs, 1 + np.log((1 + counts.shape[0]) / (1 + documents)))

    def terms(self, texts: Words) -> Any:
        """A SciPy CSR array of (1 + log count) times rarity, in which each filled row has length 1."""
        matrix = _counts(self.words, self.pairs, texts)
        matrix.data = (1 + np.log(matrix.data)) * self.rarity[matrix.indices]
        owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        matrix.data /= np.sqrt(np.bincount(owners, matrix.data**2))[owners]
        return matrix


def _occurrences(words: Levels, texts: Words) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and slots of known words, and the rows and keys of their pairs."""
    slots, size = words.slots(texts.words).astype(np.int64), len(words.values)
    rows = np.repeat(np.arange(len(texts.starts) - 1), texts.lengths)
    known = slots < size
    paired = np.flatnonzero(known[:-1] & known[1:] & (rows[:-1] == rows[1:]))
    return [(rows[known], slots[known]), (rows[paired], slots[paired] * size + slots[paired + 1])]


def _counts(words: Levels, pairs: np.ndarray, texts: Words) -> Any:
    from scipy.sparse import csr_array  # a table without text need not pay for this import

    (word_rows, slots), (pair_rows, keys) = _occurrences(words, texts)
    places = np.searchsorted(pairs, keys)
    known = np.append(pairs, -1)[places] == keys
    rows, width = len(texts.starts) - 1, len(words.values) + len(pairs)
    cells = np.concatenate([word_rows * width + slots, pair_rows[known] * width + len(words.values) + places[known]])
    cells, counts = np.unique(cells, return_counts=True)
    starts = np.searchsorted(cells, np.arange(rows + 1) * width)
    return csr_array((counts.astype(np.float64), cells % max(width, 1), starts), shape=(rows, width))
