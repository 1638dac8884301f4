"""Feature columns as plain arrays: what encoders read. Nothing here is learned, so all folds share one copy."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Self

import numpy as np

_FEW_VALUES = 256
# Chinese and Japanese put no spaces between words, so each of their characters is one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")
# For ASCII, translating and splitting finds the same words several times sooner.
_ASCII_WORDS = "".join(letter.lower() if _WORD.match(letter) else " " for letter in map(chr, range(128)))


@dataclass(frozen=True)
class Coded:
    """Dictionary-encoded strings: each is a position in a list of distinct ones."""

    codes: np.ndarray  # int32; -1 for a missing one
    values: np.ndarray  # of str objects, in any order; some may have no code

    @classmethod
    def of(cls, cells: Iterable[str | None]) -> Self:
        indices: dict[str, int] = {}
        codes = [-1 if cell is None else indices.setdefault(cell, len(indices)) for cell in cells]
        return cls(np.array(codes, np.int32), np.array(list(indices), object))

    def take(self, positions: np.ndarray) -> Self:
        return type(self)(self.codes[positions], self.values)

    def pruned(self) -> Self:
        """Without the values that have no code, where those are many: an encoder looks every value up."""
        if len(self.values) <= max(_FEW_VALUES, len(self.codes) // 2):
            return self
        used, indices = np.unique(np.append(self.codes, -1), return_inverse=True)
        return type(self)((indices[:-1] - 1).astype(np.int32), self.values[used[1:]])

    def followed_by(self, other: Self) -> Self:
        joined = self.of(chain(self.values, other.values))
        first, second = np.split(joined.codes, [len(self.values)])
        codes = [np.append(first, -1)[self.codes], np.append(second, -1)[other.codes]]
        return type(self)(np.concatenate(codes).astype(np.int32), joined.values)


@dataclass(frozen=True)
class Words:
    """Tokenised texts, as runs of lower-case words."""

    words: Coded
    starts: np.ndarray  # (rows + 1,): text i is words[starts[i]:starts[i + 1]]

    @classmethod
    def split(cls, texts: Iterable[str | None]) -> Self:
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        codes: list[int] = []
        starts = [0]
        for text in texts:
            if text:
                words = text.translate(_ASCII_WORDS).split() if text.isascii() else _WORD.findall(text.lower())
                codes.extend(map(numbers.__getitem__, words))
            starts.append(len(codes))
        return cls(Coded(np.array(codes, np.int32), np.array(list(numbers), object)), np.array(starts))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def take(self, positions: np.ndarray) -> Self:
        lengths = self.lengths[positions]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        indices = np.arange(starts[-1]) + np.repeat(self.starts[positions] - starts[:-1], lengths)
        return type(self)(self.words.take(indices), starts)

    def followed_by(self, other: Self) -> Self:
        starts = np.concatenate([self.starts, self.starts[-1] + other.starts[1:]])
        return type(self)(self.words.followed_by(other.words), starts)


@dataclass(frozen=True)
class Inputs:
    """The features of some rows, by kind. Each kind keeps the schema's order, and NaN is a missing value."""

    numbers: np.ndarray  # (columns, rows) float64, with booleans as 0 and 1
    dates: np.ndarray  # (columns, rows) float64 seconds since 1970
    absolute: np.ndarray  # for each date, whether the moment itself may be used, or only its recurring parts
    categories: tuple[Coded, ...]
    texts: tuple[Words, ...]

    @classmethod
    def of(
        cls,
        rows: int,
        numbers: Sequence[np.ndarray] = (),
        dates: Sequence[np.ndarray] = (),
        absolute: Sequence[bool] = (),
        categories: Sequence[Coded] = (),
        texts: Sequence[Words] = (),
    ) -> Self:
        """From lists of columns."""
        blocks = (np.array(block, np.float64).reshape(len(block), rows) for block in (numbers, dates))
        return cls(next(blocks), next(blocks), np.array(absolute, bool), tuple(categories), tuple(texts))

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def columns(self) -> int:
        return len(self.numbers) + len(self.dates) + len(self.categories) + len(self.texts)

    def take(self, positions: np.ndarray) -> Self:
        """The rows at `positions`."""
        return type(self)(
            self.numbers.take(positions, axis=1),
            self.dates.take(positions, axis=1),
            self.absolute,
            tuple(column.take(positions) for column in self.categories),
            tuple(column.take(positions) for column in self.texts),
        )

    def followed_by(self, other: Self) -> Self:
        """These rows, then those of `other`."""
        return type(self)(
            np.hstack([self.numbers, other.numbers]),
            np.hstack([self.dates, other.dates]),
            self.absolute,
            tuple(first.followed_by(second) for first, second in zip(self.categories, other.categories, strict=True)),
            tuple(first.followed_by(second) for first, second in zip(self.texts, other.texts, strict=True)),
        )
