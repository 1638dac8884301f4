"""The words of a text that push its prediction hardest, found by leaving each out in turn."""

import re
from dataclasses import replace

import numpy as np

from foldwise.fitted.record import Fitted
from foldwise.table.inputs import Inputs, Words

_WORDS_NAMED, _WORDS_TRIED, _WORDS_READ = 3, 100, 1_000
_LEAST_SHARE = 0.2  # of the strongest word's push
# These push through the pairs that they stand in, and tell a reader nothing. Negations do tell something.
_FILLER = re.compile(
    "an?|the|this|that|these|those|and|or|as|of|to|in|on|at|by|for|from|with|am|is|are|was|were|be|been|has|have|had"
    "|do|does|did|i|me|my|we|our|you|your|he|his|she|her|it|its|they|them|their|there|which|s"
)


def keywords(fitted: Fitted, row: Inputs, text: int, output: int, sign: float, threads: int) -> list[str]:
    """The words in `row.texts[text]` that move `output` most in the direction of `sign`, the strongest first."""
    texts = tuple(replace(one, words=one.words.pruned()) for one in row.texts)
    row = replace(row, categories=tuple(one.pruned() for one in row.categories), texts=texts)
    words = row.texts[text].words
    codes = words.codes[:_WORDS_READ]
    tried = np.array(list(dict.fromkeys(codes.tolist()))[:_WORDS_TRIED], codes.dtype)
    if not len(tried):
        return []
    is_kept = codes != np.append(tried, -1)[:, None]  # the last line is the whole text
    shortened = Words(words.take(is_kept.nonzero()[1]), np.append(0, is_kept.sum(axis=1).cumsum()))
    copies = row.take(np.zeros(len(is_kept), np.int64))
    copies = replace(copies, texts=(*copies.texts[:text], shortened, *copies.texts[text + 1 :]))
    # Before calibration, whose flat steps would hide a word.
    prediction = fitted.blend.predict(copies, threads).reshape(len(is_kept), -1)[:, output]
    pushes = sign * (prediction[-1] - prediction[:-1])
    order = np.argsort(-pushes, kind="stable")
    strong = words.values[tried[order[pushes[order] > _LEAST_SHARE * abs(pushes.max())]]]
    return [word for word in strong if not _FILLER.fullmatch(word)][:_WORDS_NAMED]
