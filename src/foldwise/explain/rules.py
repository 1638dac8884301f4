"""A shallow tree's leaves as rules: the shipped tree's, or those of a global surrogate, which imitates the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldwise.explain.columns import input_columns, only
from foldwise.explain.losses import out_of_fold_sample, weights_of
from foldwise.explain.study import additive_form, best_of, fit_alone
from foldwise.explain.words import CYCLE_NAMES, exactly, level, moment, output_names, subject
from foldwise.families import BASELINE, family_of
from foldwise.families.base import Settings, TreeScores
from foldwise.fitted.insights import TreeRule, TreeRules
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Blend
from foldwise.models.encoders.calendar import DAY
from foldwise.models.encoders.sources import Sources
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import FLAG_BITS, LEAF, MISSING_RIGHT
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Inputs
from foldwise.table.schema import Column

DEPTH, WHOLE_TREE_LEAVES = 3, 12
_ROWS, _COLUMNS, _LEVELS_LISTED = 5_000, 12, 12
_LEAST_VARIANCE_SHARE, _LEAST_LEAF_SHARE, _CLASSES_OF_ROW = 0.01, 0.01, 3

_DecisionPath = list[tuple[np.void, bool]]  # splits, each with whether the path goes right


def extract_rules(fitted: Fitted, rows: Dataset, order: Sequence[int], seed: int) -> TreeRules | None:
    """`order` has the indices of the columns, from the most important."""
    columns, members, names = input_columns(fitted.schema), fitted.blend.members, output_names(fitted.target)
    if len(members) == 1 and family_of(members[0].family).is_rule_set:
        tree = _RuleExtractor(fitted.blend, columns, rows.inputs)
        count = np.count_nonzero(tree.trees.nodes["test"] == LEAF)
        is_whole = count <= WHOLE_TREE_LEAVES
        part = "rules" if is_whole else f"first {DEPTH} levels, above its {count:,} leaves,"
        source = f"These are the {part} of {members[0].name}, the shipped model."
        return TreeRules(source, tuple(tree.rules(names, WHOLE_TREE_LEAVES if is_whole else DEPTH)))
    indices = sorted([index for index in order if columns[index].kind != "text"][:_COLUMNS])
    if not indices or best_of(fitted, "tree") is None or fitted.results.ranking.choice.family == BASELINE:
        return None
    positions, prediction = out_of_fold_sample(fitted, rows, _ROWS, seed)
    sample = replace(rows, inputs=only(rows.inputs, indices)).take(positions)
    blend = _surrogate_tree(fitted, sample, prediction, seed)
    leaves = tuple(_RuleExtractor(blend, [columns[index] for index in indices], sample.inputs).rules(names, DEPTH))
    if len(leaves) < 2:
        return None
    unit = np.abs(prediction).max()
    left = np.square(blend.predict(sample.inputs, 1) / unit - prediction / unit).sum() / len(sample)
    followed = max(0, 1 - left / (prediction / unit).var(axis=0).sum())
    source = (
        f"These rules are no part of the shipped model. They are from a tree of depth {DEPTH} that imitates its "
        f"out-of-fold predictions for {len(sample):,} rows, and follows {followed:.0%} of their variance."
    )
    return TreeRules(source, leaves)


def _surrogate_tree(fitted: Fitted, sample: Dataset, prediction: np.ndarray, seed: int) -> Blend:
    """A tree of the predictions. One of the labels would spend its few splits on their noise."""
    if fitted.target.is_regression:
        rows, share_of_impurity = replace(sample, y=prediction), 1.0
    else:  # a row stands for each of its likeliest classes, with that probability as its weight
        likeliest = np.argsort(-prediction, axis=1, kind="stable")[:, :_CLASSES_OF_ROW]
        weight = (np.take_along_axis(prediction, likeliest, axis=1) + 1e-9) * weights_of(sample)[:, None]
        copies = sample.take(np.repeat(np.arange(len(sample)), likeliest.shape[1]))
        # Each row counts once towards a level or a leaf, however many copies it has.
        min_count = sample.min_count * likeliest.shape[1] if sample.min_count > 1 else 1
        rows = replace(copies, y=likeliest.ravel(), weight=weight.ravel(), min_count=min_count)
        share_of_impurity = prediction.var(axis=0).sum() / max(1 - np.square(prediction.mean(axis=0)).sum(), 1e-12)
    settings: Settings = {"max_depth": DEPTH, "min_leaf_rows": max(1, int(_LEAST_LEAF_SHARE * len(rows)))}
    settings["pruning"] = float(_LEAST_VARIANCE_SHARE * share_of_impurity * len(rows))
    return fit_alone(fitted, "tree", settings, rows, seed, readable=True)


@dataclass(frozen=True)
class _RuleExtractor:
    blend: Blend  # of one tree
    columns: Sequence[Column]
    like: Inputs

    @cached_property
    def trees(self) -> TreeEnsemble:
        form = additive_form(self.blend.members[0])
        assert isinstance(form, TreeScores)
        return form.trees

    def rules(self, names: list[str], depth: int) -> Iterator[TreeRule]:
        sources, total = self.blend.encoders[0].sources(self.like), self._leaves_below(0)["threshold"].sum()
        pending: list[tuple[int, _DecisionPath]] = [(0, [])]
        while pending:
            index, path = pending.pop()
            node = self.trees.nodes[index]
            if node["test"] != LEAF and len(path) < depth:
                pending += [(node["child"] + right, [*path, (node, right)]) for right in (True, False)]
                continue
            by_column: dict[int, _DecisionPath] = {}
            for step in path:
                by_column.setdefault(int(step[0]["test"]) >> FLAG_BITS, []).append(step)
            conditions = tuple(self._condition(sources, *item) for item in by_column.items())
            leaves = self._leaves_below(index)
            cover = leaves["threshold"].sum()
            value = self.trees.start + (leaves["threshold"] / cover) @ self.trees.values[leaves["child"]]
            yield TreeRule(conditions, names[value.argmax()], float(value.max()), float(cover / total))

    def _leaves_below(self, index: int) -> np.ndarray:
        nodes, leaves = self.trees.nodes[[index]], []
        while len(nodes):
            leaves.append(nodes[nodes["test"] == LEAF])
            lefts = nodes["child"][nodes["test"] != LEAF]
            nodes = self.trees.nodes[np.append(lefts, lefts + 1)]
        return np.concatenate(leaves)

    def _condition(self, sources: Sources, encoded: int, path: _DecisionPath) -> str:
        source = sources.at(encoded)[0]
        name, column = subject(source, self.columns), self.columns[source.inputs[0]]
        if source.kind == "levels":
            return f"{name} {self._levels(encoded, source.inputs[0], path)}"
        low = max((float(node["threshold"]) for node, right in path if right), default=-np.inf)
        high = min((float(node["threshold"]) for node, right in path if not right), default=np.inf)
        if low == np.inf:
            return f"{name} is missing"
        if (low, high) == (-np.inf, np.inf):
            return f"{name} is not missing"
        if source.kind == "cycle":
            held = [label for value, label in enumerate(CYCLE_NAMES[source.cycle]) if low < value <= high]
            text = f"{name} is {' to '.join(dict.fromkeys(held[:1] + held[-1:]))}"
        elif column.kind == "boolean" and source.kind == "number":
            text = f"{name} is {'true' if low >= 0 else 'false'}"
        else:
            ends = [moment(end * DAY) if source.kind == "date" else exactly(end) for end in (low, high)]
            between = f"{ends[0]} < " * (low > -np.inf) + f"{name} <= {ends[1]}"
            text = between if high < np.inf else f"{name} > {ends[0]}"
        is_complete = all(self.columns[index].complete for index in source.inputs)
        has_missing = source.kind not in ("statistic", "length") and not is_complete
        takes_missing = all(bool(node["test"] & MISSING_RIGHT) == right for node, right in path)
        return text + " (or missing)" * (has_missing and takes_missing)

    def _levels(self, encoded: int, index: int, path: _DecisionPath) -> str:
        trees = self.trees
        sides = np.unpackbits(trees.level_sets[[int(node["threshold"]) for node, _ in path]], 1, bitorder="little")
        passes = (sides == np.array([right for _, right in path])[:, None]).all(axis=0)
        codes = trees.levels[np.searchsorted(trees.category_columns, encoded), :-1]
        # Missing and unknown levels go one way together, so the other way is the one that can be listed.
        listed = codes[(passes[1:] != passes[0]) & ~np.isnan(codes)].astype(int)
        known = self.blend.encoders[0].levels[index - len(self.like.numbers) - len(self.like.dates)].values
        more = f" and {len(listed) - _LEVELS_LISTED} more" * (len(listed) > _LEVELS_LISTED)
        verb = ("is", "is one of", "is not", "is none of")[2 * int(passes[0]) + (len(listed) > 1)]
        return f"{verb} {', '.join(level(known[code]) for code in listed[:_LEVELS_LISTED])}{more}"
