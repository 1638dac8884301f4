"""Drive the growth kernel from Python: many trees on one thread, or one tree on many."""

import threading
from collections.abc import Sequence

import numpy as np

from foldwise.engines.trees.cart import state
from foldwise.engines.trees.cart.collection import Part, as_part, collect
from foldwise.engines.trees.cart.finishing import place_thresholds
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.growth import grow_dense, grow_sparse
from foldwise.engines.trees.cart.keys import Keys, make_keys
from foldwise.engines.trees.cart.pruning import Pruner, make_pruner
from foldwise.engines.trees.cart.rules import allow_shortcuts, make_rules
from foldwise.engines.trees.cart.sampling import make_sample
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.engines.trees.cart.sparse_keys import SparseKeys, make_sparse_keys
from foldwise.errors import InputError
from foldwise.models.trees.nodes import Trees
from foldwise.models.trees.search import BINS, as_matrix
from foldwise.runtime.threads import checkpoint, map_tasks

# Keys, with the margin that stands for missing, and node numbers must fit 31 bits.
MAX_ROWS = 2**29
# Rows times columns from which a single tree's subtrees are worth sharing out, and how many go to a thread.
_SHARED_FROM_VALUES = 30_000
_SUBTREES_PER_THREAD = 3


Ranked = tuple[Keys | SparseKeys, np.ndarray]


def _strata(training: Training) -> np.ndarray:
    if training.classes:
        return training.target.astype(np.min_scalar_type(training.classes))
    return np.zeros(len(training.target), np.uint8)


def rank_columns(training: Training, random_thresholds: bool, threads: int, levels: np.ndarray | None = None) -> Ranked:
    """The one sort that serves every tree on these rows."""
    if (rows := len(training.target)) > MAX_ROWS:
        raise InputError(f"The table has {rows:,} rows, and trees take at most {MAX_ROWS:,}. Train on a sample.")
    by_class = np.argsort(_strata(training), kind="stable")
    if not isinstance(training.features, np.ndarray):
        return make_sparse_keys(training.features, by_class, random_thresholds), np.empty((0, BINS))
    return make_keys(training.features, by_class, training.categorical, random_thresholds, threads, levels)


def trims_exactly(training: Training, draws: int = 0, balance: bool = False) -> bool:
    """Whether a trim has every bit of the tree that its settings grow alone.

    Deeper splits have reordered a trimmed leaf's rows, so its classes' weights must add up alike in any order.
    """
    weight = training.weight
    if balance or draws or weight is None or not training.classes:
        return not balance
    by_class = np.zeros(training.classes)
    by_class[training.target] = weight
    return bool((by_class[training.target] == weight).all() or (not (weight % 1).any() and weight.sum() < 2**53))


class Grower:
    """`exact` trees try every cut; others try up to 255 in each column of a node. `draws` sizes a bootstrap.

    `trims` are further settings, which `settings` covers, whose trees come from the same growth.
    """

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
        ranked: Ranked | None = None,
        trims: Sequence[TreeSettings] = (),
    ) -> None:
        self._training, self._settings, self._batch = training, settings, batch
        self._keys, self._levels = ranked or rank_columns(training, settings.random_thresholds, threads)
        self._matrix = as_matrix(training.features) if isinstance(self._keys, Keys) else training.features
        self.sample = make_sample(_strata(training), training.weight, draws > 0)
        self._targets = training.target[self.sample.by_class].astype(np.float64, copy=False)
        self._category_columns = np.flatnonzero(training.categorical).astype(np.int64)
        self._rules = make_rules(training, settings, exact=exact, draws=draws, balance=balance)
        self._rules["has_trims"] = any(trim.unpruned != settings.unpruned for trim in trims)
        allow_shortcuts(self._rules[0], self._keys, training.weight)
        self._wanted, self._own = [settings, *trims], threading.local()
        self._shapes = list(dict.fromkeys(one.unpruned for one in self._wanted))
        self._trims = np.array([self._trim(shape) for shape in self._shapes], state.TRIM)

    def _trim(self, shape: TreeSettings) -> tuple[float, ...]:
        rows = len(self._targets)
        # Only best-first growth numbers its nodes with no gaps.
        nodes = 2 * min(shape.max_leaves, rows) - 1 if shape.max_leaves else 2**31
        limits = min(shape.max_depth or rows, rows), nodes, min(shape.min_split_rows, rows + 1), shape.min_decrease
        return *limits, 0, 0, self._training.classes, 0

    def _scratch(self) -> state.Scratch:
        if not hasattr(self._own, "scratch"):
            (rows, columns), keys = self._training.features.shape, self._keys
            entries = len(keys.rows) if isinstance(keys, SparseKeys) else 0
            self._own.scratch = state.make_scratch(rows, columns, self._training.classes, entries)
        return self._own.scratch

    def workspace(self) -> tuple[state.Tree, state.Output]:
        """This thread's. The tree stays in it until the next is grown."""
        if not hasattr(self._own, "workspace"):
            training, has_categories = self._training, self._keys.has_categories
            leaves = int(self._rules[0]["max_leaves"])
            self._own.workspace = (
                # Twice the room that a tree needs, since a subtree's nodes are placed by where its rows start.
                state.make_tree(self._targets, training.classes, 4 * len(training.target), has_categories),
                state.make_output(len(self._shapes), self._batch, leaves, training.classes, has_categories),
            )
        return self._own.workspace

    def _run(self, progress: np.ndarray, trims: np.ndarray, tree: state.Tree, output: state.Output) -> None:
        grow = grow_dense if isinstance(self._keys, Keys) else grow_sparse
        while not grow(self._rules, progress, trims, self._keys, self.sample, tree, self._scratch(), output):
            checkpoint()

    def grow(self, first: int, stop: int, threads: int = 1) -> list[Part]:
        """Trees `first` to `stop` - 1, for the settings and then each trim. At most a batch, or with threads one."""
        (tree, output), progress, trims = self.workspace(), np.zeros(1, state.PROGRESS), self._trims.copy()
        position = progress[0]
        position["tree"], position["stop_tree"] = first, stop
        is_shallow = self._rules[0]["best_first"] or self._rules[0]["max_depth"] < 4
        if threads > 1 and self._training.features.size >= _SHARED_FROM_VALUES and not is_shallow:
            self._share_subtrees(progress, tree, output, threads)
        position["finishes"] = True
        self._run(progress, trims, tree, output)
        parts = {shape: self._part(output, place, trims[place], first) for place, shape in enumerate(self._shapes)}
        pruners: dict[TreeSettings, list[Pruner]] = {}

        def pruned(shape: TreeSettings, cost: float) -> Part:
            if shape not in pruners:
                pruners[shape] = list(map(make_pruner, map(collect([parts[shape]]).tree, range(stop - first))))
            return as_part(collect([as_part(pruner.at(cost)) for pruner in pruners[shape]]))

        return [pruned(one.unpruned, one.pruning) if one.pruning else parts[one] for one in self._wanted]

    def _part(self, output: state.Output, place: int, trim: np.void, first: int) -> Part:
        nodes, roots = output.nodes[place, : trim["written_nodes"]], output.roots[place, : trim["written_trees"] + 1]
        at_random, seed = self._settings.random_thresholds, self._rules[0]["seed"]
        place_thresholds(self._matrix, nodes, roots, first, at_random, seed)
        trees = Trees(
            np.zeros(output.values.shape[2]),
            roots,
            np.zeros(len(roots) - 1, np.int64),
            nodes,
            output.values[place, : trim["written_values"]],
            output.level_sets[place, : trim["written_sets"]],
            self._category_columns,
            self._levels,
        )
        return Part(trees, output.facts[place, : len(nodes)], len(self._keys.categorical))

    def _share_subtrees(self, progress: np.ndarray, tree: state.Tree, output: state.Output, threads: int) -> None:
        progress["defer_below"] = len(self._training.target) // (_SUBTREES_PER_THREAD * threads) * 2
        self._run(progress, self._trims, tree, output)
        frontier = self._scratch().frontier
        deferred = frontier["item"][len(frontier) - progress[0]["deferred"] :]
        starts, stops = tree.nodes["start"][deferred].astype(np.int64), tree.nodes["stop"][deferred]

        def grow_subtree(place: int) -> None:
            own = progress.copy()
            own["nodes"] = progress["nodes"] + 2 * starts[place]
            own["defer_below"], own["waiting"] = 0, 1
            self._scratch().frontier["item"][0] = numbers[place]
            self._run(own, self._trims, tree, output)

        numbers = deferred.copy()
        map_tasks(grow_subtree, np.argsort(starts - stops), threads)


def grow_trimmed(
    training: Training, settings: Sequence[TreeSettings], threads: int = 1, ranked: Ranked | None = None
) -> list[GrownTrees]:
    """A tree for each of the settings, of which the first covers the others."""
    grower = Grower(training, settings[0], threads, exact=True, ranked=ranked, trims=settings[1:])
    return [collect([part]) for part in grower.grow(0, 1, threads)]


def grow_tree(training: Training, settings: TreeSettings, threads: int = 1) -> GrownTrees:
    return grow_trimmed(training, [settings], threads)[0]
