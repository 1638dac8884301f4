"""Drive the builder from Python: many trees on one thread, or one tree on many."""

import threading
from collections.abc import Sequence

import numpy as np

from foldwise.engines.trees.cart import state
from foldwise.engines.trees.cart.builder import build_dense, build_sparse, set_thresholds
from foldwise.engines.trees.cart.grown import TreeBatch, as_batch, collect
from foldwise.engines.trees.cart.keys import HALF, LANES, AnyKeys, Keys, Presorted, SparseKeys, class_order
from foldwise.engines.trees.cart.pruning import Pruner, make_pruner
from foldwise.engines.trees.cart.sampling import make_sampler
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.state import GrowingTree, TreeBuffers
from foldwise.models.trees.nodes import Trees
from foldwise.models.trees.search import as_matrix
from foldwise.runtime.threads import checkpoint, map_tasks

# Rows times columns from which a single tree's subtrees are worth sharing out, and how many go to a thread.
_SHARED_FROM_VALUES = 30_000
_SUBTREES_PER_THREAD = 3


def _make_params(data: CartData, settings: TreeSettings) -> np.ndarray:
    """(1,) PARAMS, with each limit brought within the table's size."""
    (rows, columns), params = data.features.shape, np.zeros(1, state.PARAMS)
    max_depth, leaf_rows = min(settings.max_depth or rows, rows), min(settings.min_samples_leaf, rows)
    values = vars(settings) | {
        "classes": data.classes,
        "exact": settings.method != "forest",
        "best_first": settings.max_leaf_nodes is not None,
        "max_depth": max_depth,
        "max_leaf_nodes": min(settings.max_leaf_nodes or rows, rows // leaf_rows, 2 ** min(max_depth, 31)),
        "min_samples_split": min(max(settings.min_samples_split, 2 * leaf_rows), rows + 1),
        "min_samples_leaf": leaf_rows,
        "max_features": min(settings.max_features or columns, columns),
    }
    for name in values.keys() & set(state.PARAMS.names or ()):
        params[name] = values[name]
    return params


def _make_trim(data: CartData, settings: TreeSettings) -> tuple[float, ...]:
    """A TRIM to which only the values of pure leaves have been written."""
    rows = len(data.y)
    max_depth, min_samples_split = min(settings.max_depth or rows, rows), min(settings.min_samples_split, rows + 1)
    # Only best-first growth numbers its nodes with no gaps.
    max_nodes = 2 * min(settings.max_leaf_nodes, rows) - 1 if settings.max_leaf_nodes else 2**31
    return max_depth, max_nodes, min_samples_split, settings.min_impurity_decrease, 0, 0, data.classes, 0


def allow_shortcuts(params: np.record, keys: AnyKeys, weight: np.ndarray | None) -> None:
    """Set which faster paths the table allows. No limit that a trim may change has a say here."""
    params["unweighted"] = weight is None and not params["bootstrap_size"]
    if isinstance(keys, SparseKeys) or keys.has_missing or keys.has_categories:
        return
    columns, drawn, at_random = len(keys.categorical), params["max_features"], params["random_thresholds"]
    is_whole = not params["balance"] and (params["bootstrap_size"] or weight is None or not (weight % 1).any())
    is_gini_forest = params["classes"] and not (params["exact"] or params["entropy"] or params["best_first"])
    params["by_pairs"] = not params["min_weight_fraction_leaf"]
    params["by_strips"] = drawn <= LANES and drawn < columns and (at_random or not params["exact"])
    # With more columns than this, comparing eight at a time finds the best cut sooner than masks do.
    are_few = drawn <= (LANES if at_random else HALF) and columns <= state.BITS
    params["by_masks"] = is_gini_forest and is_whole and are_few


class CartGrower:
    """Grows the trees of the first of `settings`, up to `batch` in a call, and trims and prunes them for each."""

    def __init__(self, data: CartData, settings: Sequence[TreeSettings], presorted: Presorted, batch: int = 1) -> None:
        self._data, self._settings, self._batch, self._local = data, settings, batch, threading.local()
        self._keys, self._levels = presorted
        self._matrix = as_matrix(data.features) if isinstance(self._keys, Keys) else data.features
        self.sampler = make_sampler(class_order(data), data.weight, settings[0].bootstrap_size > 0)
        self._targets = data.y[self.sampler.by_class].astype(np.float64, copy=False)
        self._category_columns = np.flatnonzero(data.categorical).astype(np.int64)
        growths = [one.growth for one in settings]
        distinct = list(dict.fromkeys(growths))
        self._trim_of = [distinct.index(growth) for growth in growths]
        self._trims = np.array([_make_trim(data, growth) for growth in distinct], state.TRIM)
        self._params = _make_params(data, settings[0])
        self._params["has_trims"] = len(distinct) > 1
        allow_shortcuts(self._params[0], self._keys, data.weight)

    def _scratch(self) -> state.CartScratch:
        if not hasattr(self._local, "scratch"):
            (rows, columns), keys = self._data.features.shape, self._keys
            entries = len(keys.rows) if isinstance(keys, SparseKeys) else 0
            self._local.scratch = state.make_scratch(rows, columns, self._data.classes, entries)
        return self._local.scratch

    def workspace(self) -> tuple[GrowingTree, TreeBuffers]:
        """This thread's. The tree stays in it until the next is grown."""
        if not hasattr(self._local, "workspace"):
            classes, has_categories = self._data.classes, self._keys.has_categories
            leaves = int(self._params[0]["max_leaf_nodes"])
            output = state.make_output(len(self._trims), self._batch, leaves, classes, has_categories)
            self._local.workspace = state.make_tree(self._targets, classes, has_categories), output
        return self._local.workspace

    def _build(self, progress: np.ndarray, trims: np.ndarray, tree: GrowingTree, output: TreeBuffers) -> None:
        build = build_dense if isinstance(self._keys, Keys) else build_sparse
        while not build(self._params, progress, trims, self._keys, self.sampler, tree, self._scratch(), output):
            checkpoint()

    def grow(self, first: int, stop: int, threads: int = 1) -> list[TreeBatch]:
        """Trees `first` to `stop` - 1, for each of the settings. At most a batch, or with threads one."""
        (tree, output), progress, trims = self.workspace(), np.zeros(1, state.PROGRESS), self._trims.copy()
        position = progress[0]
        position["tree"], position["stop_tree"] = first, stop
        is_shallow = self._params[0]["best_first"] or self._params[0]["max_depth"] < 4
        if threads > 1 and self._data.features.size >= _SHARED_FROM_VALUES and not is_shallow:
            self._share_subtrees(progress, tree, output, threads)
        position["finishes"] = True
        self._build(progress, trims, tree, output)
        batches = [self._read_batch(output, index, trim, first) for index, trim in enumerate(trims)]
        pruners: dict[int, list[Pruner]] = {}

        def pruned(index: int, settings: TreeSettings) -> TreeBatch:
            if not settings.ccp_alpha:
                return batches[index]
            if index not in pruners:
                pruners[index] = list(map(make_pruner, map(collect([batches[index]]).tree, range(stop - first))))
            trees = [as_batch(pruner.at(settings.ccp_alpha, settings.relative_alpha)) for pruner in pruners[index]]
            return as_batch(collect(trees))

        return list(map(pruned, self._trim_of, self._settings))

    def _read_batch(self, output: TreeBuffers, index: int, trim: np.record, first: int) -> TreeBatch:
        nodes, roots = output.nodes[index, : trim["written_nodes"]], output.roots[index, : trim["written_trees"] + 1]
        trees = Trees(
            np.zeros(output.values.shape[2]),
            roots,
            np.zeros(len(roots) - 1, np.int64),
            nodes,
            output.values[index, : trim["written_values"]],
            output.level_sets[index, : trim["written_sets"]],
            self._category_columns,
            self._levels,
        )
        set_thresholds(self._matrix, trees, first, self._params)
        return TreeBatch(trees, output.stats[index, : len(nodes)], len(self._keys.categorical))

    def _share_subtrees(self, progress: np.ndarray, tree: GrowingTree, output: TreeBuffers, threads: int) -> None:
        """Grow the top of the tree here, and then each small enough node's subtree as a task, the largest first."""
        progress["defer_below"] = len(self._targets) // (_SUBTREES_PER_THREAD * threads) * 2
        self._build(progress, self._trims, tree, output)
        frontier = self._scratch().frontier
        deferred = frontier["item"][len(frontier) - progress[0]["deferred"] :].copy()
        starts, stops = tree.nodes["start"][deferred].astype(np.int64), tree.nodes["stop"][deferred]

        def grow_subtree(index: int) -> None:
            subtree = progress.copy()
            subtree["nodes"] = progress["nodes"] + 2 * starts[index]
            subtree["defer_below"], subtree["waiting"] = 0, 1
            self._scratch().frontier["item"][0] = deferred[index]
            self._build(subtree, self._trims, tree, output)

        map_tasks(grow_subtree, np.argsort(starts - stops), threads)
