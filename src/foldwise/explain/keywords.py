"""The words that move a model's predictions, by occlusion: each is deleted from texts that have it.

That asks only for predictions, and so serves any model. The words to try are those that go with its answers.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.choices import MIN_COUNT
from foldwise.explain.columns import input_columns
from foldwise.explain.study import row_cost
from foldwise.explain.words import output_names
from foldwise.fitted.insights import Keyword, Keywords
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import MAX_CLASSES
from foldwise.models.blend import Blend
from foldwise.table.inputs import Inputs, Words

_TEXTS_READ = 2_000
# These push through the pairs that they stand in, and tell a reader nothing. Negations do tell something.
FILLER = re.compile(
    "an?|the|this|that|these|those|and|or|as|of|to|in|on|at|by|for|from|with|am|is|are|was|were|be|been|has|have|had"
    "|do|does|did|i|me|my|we|our|you|your|he|his|she|her|it|its|they|them|their|there|which|s|t|m|d|ve|ll|re"
)
_COLUMNS, _TRIED, _KEPT, _LEAST_KEPT = 3, 96, 24, 5  # the words are for each column, and all its directions together
_LEAST_ROWS, _MOST_ROWS = 8, 40  # that a word is deleted from
_CLEAR = 2.0  # standard errors
_NEGLIGIBLE = 1e-6  # of the largest prediction: what rounding leaves
_LEAST_SHARE = 0.05  # of the largest effect in any column


def word_associations(texts: Words, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The codes of the words that `MIN_COUNT` texts have, those counts, and z-scores as (outcomes, words).

    `outcomes` is (outcomes, rows). A z-score is that of its correlation with having the word, beyond what the
    text's length explains: or every common word would go with whatever long texts do.
    """
    size, count = max(len(texts.words.values), 1), len(texts.lengths)
    rows, codes = np.divmod(np.unique(np.repeat(np.arange(count), texts.lengths) * size + texts.words.codes), size)
    counts = np.bincount(codes, minlength=size)
    kept = np.array(
        [code for code in np.flatnonzero(counts >= MIN_COUNT) if not FILLER.fullmatch(texts.words.values[code])], int
    )
    scaled = outcomes / (np.abs(outcomes).max() or 1.0)
    centred = scaled - scaled.mean(axis=1, keepdims=True)
    length = np.log1p(texts.lengths) - np.log1p(texts.lengths).mean()
    centred -= np.outer(centred @ length / max(length @ length, 1e-9), length)
    sums = np.array([np.bincount(codes, line[rows], size)[kept] for line in centred])
    errors = centred.std(axis=1, keepdims=True) * np.sqrt(counts[kept] * (1 - counts[kept] / count))
    return kept, counts[kept], sums / np.maximum(errors, 1e-9)


def without_words(inputs: Inputs, text: int, rows: np.ndarray, codes: np.ndarray) -> Inputs:
    """The rows at `rows`, each with no use in its text of the word of that code."""
    copies = inputs.take(rows)
    own = copies.texts[text]
    is_kept = own.words.codes != np.repeat(codes, own.lengths)
    shortened = Words(own.words.take(np.flatnonzero(is_kept)), np.append(0, is_kept.cumsum())[own.starts])
    return replace(copies, texts=(*copies.texts[:text], shortened, *copies.texts[text + 1 :]))


def measure_keywords(
    fitted: Fitted,
    inputs: Inputs,
    held_out: Sequence[tuple[np.ndarray, Blend]],
    order: list[int],
    work: float,
    measured_on: tuple[str, str],
) -> Keywords | None:
    """None without texts. `held_out` and `order` are as for importances; `measured_on` names the rows and blends."""
    if not inputs.texts:
        return None
    positions = np.concatenate([own for own, _ in held_out])
    owners = np.repeat(np.arange(len(held_out)), [len(own) for own, _ in held_out])
    read = np.random.default_rng(0).permutation(len(positions))[:_TEXTS_READ]
    inputs, owners, names = inputs.take(positions[read]), owners[read], output_names(fitted.target)

    def predict(changed: Inputs, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs), for changed copies of `rows`."""
        found = np.empty((len(rows), len(names)))
        for index, (_, blend) in enumerate(held_out):
            if len(own := np.flatnonzero(owners[rows] == index)):
                found[own] = fitted.decision.adjust(blend.predict(changed.take(own), 1)).reshape(len(own), -1)
        return found

    first_text, prediction = inputs.columns - len(inputs.texts), predict(inputs, np.arange(len(inputs)))
    indices = [index for index in order if index >= first_text][:_COLUMNS]
    count = int((work / row_cost(fitted, inputs) - len(inputs)) / (_TRIED * len(indices)))
    count, columns = min(max(count, _LEAST_ROWS), _MOST_ROWS), input_columns(fitted.schema)
    ways = _directions(fitted, prediction.mean(axis=0))
    found = [
        Keyword(columns[index].name, word, names[output], effect, rows)
        for index in indices
        for word, output, effect, rows in _effects(inputs, index - first_text, prediction, predict, ways, count)
    ]
    least = _LEAST_SHARE * max((abs(one.effect) for one in found), default=0)
    source = (
        f"Each word was deleted from up to {count} rows that have it, among {len(inputs):,} {measured_on[0]}. Its "
        f"effect is the mean change in what {measured_on[1]} predicts. Only the words that go most with the "
        "predictions were tried. This shows what the model does, and no cause."
    )
    return Keywords(source, len(inputs), tuple(one for one in found if abs(one.effect) >= least))


def _directions(fitted: Fitted, shares: np.ndarray) -> list[tuple[int, int]]:
    """Outputs and signs: up and down, or towards each of the commonest of many classes, by their `shares`."""
    if fitted.target.is_multiclass:
        return [(int(code), 1) for code in np.sort(np.argsort(-shares, kind="stable")[:MAX_CLASSES])]
    return [(fitted.target.positive or 0, sign) for sign in (1, -1)]


def _effects(
    inputs: Inputs,
    text: int,
    prediction: np.ndarray,
    predict: Callable[[Inputs, np.ndarray], np.ndarray],
    ways: list[tuple[int, int]],
    count: int,
) -> Iterator[tuple[str, int, float, int]]:
    """Words with their outputs, effects and counts of rows. For each direction, the strongest comes first."""
    texts, aims = inputs.texts[text], np.array([sign * prediction[:, output] for output, sign in ways])
    codes, counts, z_scores = word_associations(texts, aims)
    tried = np.unique(np.argsort(-z_scores, axis=1, kind="stable")[:, : _TRIED // len(ways)])
    if not len(tried):
        return
    codes, counts = codes[tried], counts[tried]
    owners = np.repeat(np.arange(len(inputs)), texts.lengths)
    rows = np.concatenate([np.unique(owners[texts.words.codes == code])[:count] for code in codes])
    sizes, unit = np.minimum(counts, count), np.abs(prediction).max() or 1.0
    changes = (prediction[rows] - predict(without_words(inputs, text, rows, np.repeat(codes, sizes)), rows)) / unit
    by_word = np.split(changes, sizes.cumsum()[:-1])
    means, spreads = np.array([(part.mean(axis=0), part.std(axis=0, ddof=1)) for part in by_word]).transpose(1, 2, 0)
    for output, sign in ways:
        pushes = sign * means[output]
        clear = np.flatnonzero(pushes > np.maximum(_CLEAR * spreads[output] / np.sqrt(sizes), _NEGLIGIBLE))
        # A word matters by how far it pushes, and less so by how often.
        kept = clear[np.argsort(-(pushes * counts**0.25)[clear], kind="stable")][: max(_KEPT // len(ways), _LEAST_KEPT)]
        for word in kept[np.argsort(-pushes[kept], kind="stable")]:
            yield str(texts.words.values[codes[word]]), output, float(unit * means[output, word]), int(counts[word])
