"""One decision tree. It is grown once on a fold, and each candidate is that tree pruned at another cost."""

from collections.abc import Sequence

from foldwise.choices import Task
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.training import fit_many
from foldwise.families.base import Fit, Problem, Sample, Settings, TreeScores
from foldwise.families.parameters import AMOUNT, Parameter
from foldwise.families.tree_settings import (
    LIMITS,
    TreeFamily,
    cart_data,
    class_shares,
    full_tree_work,
    tree_settings,
    with_leaf_floor,
)
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.forest import AveragedTrees
from foldwise.objectives.links import IDENTITY

# A leaf's cost in rows' worth of the root's impurity. A split on noise gains a few of these whatever the table's
# size, so one ladder serves all tables and carries over from a fold to the refit. The top is for splits that pick
# among thousands of columns or hundreds of levels, and so gain far more by luck.
_LADDERS = {
    "quick": (2.0, 8.0, 40.0),
    "standard": (0.3, 1.0, 3.0, 7.0, 20.0, 100.0),
    "thorough": (0.1, 0.3, 1.0, 2.0, 3.5, 6.0, 12.0, 25.0, 60.0, 200.0),
}
# Rows of the table's class shares added to each leaf, so that a pure leaf does not claim certainty.
_SMOOTHING_ROWS = 2


class DecisionTreeFamily(TreeFamily):
    complexity = 30
    title = "the decision tree"
    caption = "A few questions, each about one column, cut the picture into boxes."
    overfitting_remedy = "Prune harder, or raise min_leaf_rows."
    is_rule_set = True
    defining_settings = ("pruning",)

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [{"pruning": cost} for cost in _LADDERS[problem.effort]]

    def work(self, problem: Problem, settings: Settings) -> float:
        return 1e-3 + full_tree_work(problem, problem.rows, problem.columns) / len(_LADDERS[problem.effort])

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return LIMITS | {"pruning": AMOUNT}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        candidates = [with_leaf_floor(settings, sample) for settings in candidates]
        fitted = fit_many(cart_data(sample), [tree_settings(settings, seed) for settings in candidates], threads)
        trees = [AveragedTrees(_smoothed(grown, sample), 1.0, bool(sample.classes)) for grown in fitted]
        return list(map(Fit, trees, candidates))

    def additive_form(self, predictor: AveragedTrees) -> TreeScores:
        return TreeScores(predictor.trees, IDENTITY, predictor.divisor)


def _smoothed(grown: GrownTrees, sample: Sample) -> TreeEnsemble:
    if not sample.classes:
        return grown.trees
    rows = grown.stats["rows"][:, None]
    shares = (grown.node_values() * rows + _SMOOTHING_ROWS * class_shares(sample)) / (rows + _SMOOTHING_ROWS)
    return grown.with_values(shares)


FAMILY = DecisionTreeFamily()
