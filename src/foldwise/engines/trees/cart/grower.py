"""Drive the growth kernel from Python: many trees on one thread, or one tree on many."""

import threading

import numpy as np

from foldwise.engines.trees.cart import state
from foldwise.engines.trees.cart.collection import Part, as_part, collect
from foldwise.engines.trees.cart.finishing import place_thresholds
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.growth import grow
from foldwise.engines.trees.cart.keys import make_keys
from foldwise.engines.trees.cart.pruning import make_pruner
from foldwise.engines.trees.cart.sampling import make_sample
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.engines.trees.nodes import Trees
from foldwise.engines.trees.search import as_matrix
from foldwise.errors import InputError
from foldwise.runtime.threads import checkpoint, map_tasks

# Keys, with the margin that stands for missing, and node numbers must fit 31 bits.
MAX_ROWS = 2**29
# Rows times columns from which a single tree's subtrees are worth sharing out, and how many go to a thread.
_SHARED_FROM_VALUES = 30_000
_SUBTREES_PER_THREAD = 3


class Grower:
    """`exact` trees try every cut; others try up to 255 in each column of a node. `draws` sizes a bootstrap."""

    def __init__(
        self,
        training: Training,
        settings: TreeSettings,
        threads: int,
        *,
        exact: bool,
        batch: int = 1,
        draws: int = 0,
        balance: bool = False,
        levels: np.ndarray | None = None,
    ) -> None:
        rows, columns = training.features.shape
        if rows > MAX_ROWS:
            raise InputError(f"The table has {rows:,} rows, and trees take at most {MAX_ROWS:,}. Train on a sample.")
        self._training, self._settings, self._batch = training, settings, batch
        strata = (
            training.target.astype(np.min_scalar_type(training.classes))
            if training.classes
            else np.zeros(rows, np.uint8)
        )
        self._matrix, self.sample = as_matrix(training.features), make_sample(strata, training.weight, draws > 0)
        self._keys, self._levels = make_keys(
            training.features, self.sample.by_class, training.categorical, settings.random_thresholds, threads, levels
        )
        self._targets = training.target[self.sample.by_class].astype(np.float64, copy=False)
        self._category_columns = np.flatnonzero(training.categorical).astype(np.int64)
        max_depth = min(settings.max_depth or rows, rows)
        self._leaves = min(settings.max_leaves or rows, max(1, rows // settings.min_leaf_rows), 2 ** min(max_depth, 31))
        self._rules = np.zeros(1, state.RULES)
        for name, value in {
            "classes": training.classes,
            "exact": exact,
            "best_first": settings.max_leaves is not None,
            "balance": balance,
            "max_depth": max_depth,
            "max_leaves": self._leaves,
            "min_split_rows": min(max(settings.min_split_rows, 2 * settings.min_leaf_rows), rows + 1),
            "min_leaf_rows": min(settings.min_leaf_rows, rows),
            "columns": min(settings.columns or columns, columns),
            "draws": draws,
            **{
                name: getattr(settings, name)
                for name in ("entropy", "random_thresholds", "seed", "min_leaf_share", "min_decrease")
            },
        }.items():
            self._rules[name] = value
        self._own = threading.local()

    def _scratch(self) -> state.Scratch:
        if not hasattr(self._own, "scratch"):
            self._own.scratch = state.make_scratch(
                len(self._targets), len(self._keys.categorical), self._training.classes
            )
        return self._own.scratch

    def workspace(self) -> tuple[state.Tree, state.Output]:
        """This thread's. The tree stays in it until the next is grown."""
        if not hasattr(self._own, "workspace"):
            training, has_categories = self._training, self._keys.has_categories
            self._own.workspace = (
                # Twice the room that a tree needs, since a subtree's nodes are placed by where its rows start.
                state.make_tree(self._targets, training.classes, 4 * len(training.target), has_categories),
                state.make_output(self._batch, self._leaves, training.classes, has_categories),
            )
        return self._own.workspace

    def _run(self, progress: np.ndarray, tree: state.Tree, output: state.Output) -> None:
        while not grow(self._rules, progress, self._keys, self.sample, tree, self._scratch(), output):
            checkpoint()

    def grow(self, first: int, stop: int, threads: int = 1) -> Part:
        """Trees `first` to `stop` - 1, at most a batch. With several threads it must be one tree."""
        (tree, output), progress = self.workspace(), np.zeros(1, state.PROGRESS)
        position = progress[0]
        position["tree"], position["stop_tree"], position["written_values"] = first, stop, self._training.classes
        is_shallow = self._rules[0]["best_first"] or self._rules[0]["max_depth"] < 4
        if threads > 1 and self._training.features.size >= _SHARED_FROM_VALUES and not is_shallow:
            self._share_subtrees(progress, tree, output, threads)
        position["finishes"] = True
        self._run(progress, tree, output)
        nodes = output.nodes[: position["written_nodes"]]
        place_thresholds(
            self._matrix, self.sample.by_class, nodes, self._settings.random_thresholds, self._rules[0]["seed"]
        )
        trees = Trees(
            np.zeros(output.values.shape[1]),
            output.roots[: stop - first + 1],
            np.zeros(stop - first, np.int64),
            nodes,
            output.values[: position["written_values"]],
            output.level_sets[: position["written_sets"]],
            self._category_columns,
            self._levels,
        )
        part = Part(trees, output.facts[: len(nodes)], len(self._keys.categorical))
        if not self._settings.pruning:
            return part
        pruners = map(make_pruner, map(collect([part]).tree, range(stop - first)))
        return as_part(collect([as_part(pruner.at(self._settings.pruning)) for pruner in pruners]))

    def _share_subtrees(self, progress: np.ndarray, tree: state.Tree, output: state.Output, threads: int) -> None:
        progress["defer_below"] = len(self._training.target) // (_SUBTREES_PER_THREAD * threads) * 2
        self._run(progress, tree, output)
        frontier = self._scratch().frontier
        deferred = frontier["item"][len(frontier) - progress[0]["deferred"] :]
        starts, stops = tree.nodes["start"][deferred].astype(np.int64), tree.nodes["stop"][deferred]

        def grow_subtree(place: int) -> None:
            own = progress.copy()
            own["nodes"] = own["visited"] = progress["nodes"] + 2 * starts[place]
            own["defer_below"], own["waiting"] = 0, 1
            self._scratch().frontier["item"][0] = numbers[place]
            self._run(own, tree, output)

        numbers = deferred.copy()
        map_tasks(grow_subtree, np.argsort(starts - stops), threads)


def grow_tree(training: Training, settings: TreeSettings, threads: int = 1) -> GrownTrees:
    return collect([Grower(training, settings, threads, exact=True).grow(0, 1, threads)])
