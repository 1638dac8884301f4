"""Tables of seven shapes for the two sweeps."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

TEST_ROWS = 2_000
_USEFUL_COLUMNS, _RULES, _VOCABULARY = 12, 24, 30_000


@dataclass(frozen=True)
class Shape:
    rows: int
    numbers: int
    levels: tuple[int, ...] = ()  # of each category column
    texts: int = 0
    classes: int = 2
    grows: str = "rows"

    def tenth(self) -> "Shape":
        return replace(self, **{self.grows: getattr(self, self.grows) // 10})


SHAPES = {
    "tiny": Shape(100, 6, (3, 5)),
    "usual": Shape(20_000, 20, (2, 4, 7, 12, 40)),
    "long": Shape(1_000_000, 16, (3, 8, 25, 60)),
    "wide": Shape(2_000, 5_000, grows="numbers"),
    "many classes": Shape(20_000, 20, (4, 12), classes=100, grows="classes"),
    "text": Shape(30_000, 2, (5,), texts=2),
    "many categories": Shape(100_000, 4, (20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000) * 2),
}


def chosen_shapes(options: Namespace) -> dict[str, Shape]:
    return {name: shape for name, shape in SHAPES.items() if re.search(options.only or "", name)}


def make(shape: Shape) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Features, class codes and values for the shape's rows and then `TEST_ROWS` more.

    The signal is part linear and part rules on pairs of columns, with an effect for each level and some words.
    """
    random = np.random.default_rng(2027)
    rows, outputs = shape.rows + TEST_ROWS, shape.classes
    numbers = random.standard_normal((shape.numbers, rows), np.float32)
    numbers[1::2] += 0.6 * numbers[:-1:2]
    useful = numbers[random.permutation(shape.numbers)[:_USEFUL_COLUMNS]]
    pairs, cuts = random.integers(len(useful), size=(_RULES, 2)), random.normal(0, 0.6, (_RULES, 2))
    rules = np.array([(useful[pair] > cut[:, None]).all(axis=0) for pair, cut in zip(pairs, cuts, strict=True)])
    signal = useful.T @ random.normal(0, 0.35, (len(useful), outputs)) + rules.T @ random.normal(
        0, 0.7, (_RULES, outputs)
    )
    numbers[::3] = np.exp(numbers[::3])
    columns = [pl.Series(f"x{position}", values) for position, values in enumerate(numbers.round(4))]
    for position, count in enumerate(shape.levels):
        codes = _skewed(random, count, rows)
        signal += random.normal(0, 0.3, (count, outputs))[codes]
        columns.append(("level " + pl.Series(codes).cast(pl.String)).alias(f"kind{position}"))
    for position in range(shape.texts):
        words = _skewed(random, _VOCABULARY, (rows, (80, 12)[position % 2]))
        effects = random.normal(0, 0.5, (_VOCABULARY, outputs)) * (random.random((_VOCABULARY, 1)) < 0.1)
        signal += effects[words].sum(axis=1)
        columns.append(_sentences(random, words).alias(f"text{position}"))
    signal -= signal.mean(axis=0)
    classes = (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
    return pl.DataFrame(columns), classes, signal[:, 0] + random.normal(size=rows)


def _skewed(random: np.random.Generator, count: int, size: int | tuple[int, int]) -> np.ndarray:
    """Codes below `count`, by Zipf's law."""
    return (np.exp(random.random(size) * np.log(count + 1)) - 1).astype(np.int64)


def _sentences(random: np.random.Generator, words: np.ndarray) -> pl.Series:
    letters = random.integers(ord("a"), ord("z") + 1, (_VOCABULARY, 6), np.uint8)
    vocabulary = pl.Series(letters.view("S6").ravel().astype(str))
    return vocabulary.gather(words.ravel()).reshape(words.shape).arr.join(" ")
