"""Costs and base rates as users state them."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from foldwise.errors import InputError
from foldwise.models.decision.record import MIN_RATE
from foldwise.models.decision.rule import DecisionRule
from foldwise.table.target import Target, class_code

MAX_COST = 1e100
ROUNDING = 0.011  # how far stated shares may be from adding up to 1


def cost_rule(costs: object, target: Target) -> DecisionRule:
    """The rule of least expected cost."""
    matrix, positive = _cost_matrix(_by_label(costs), target), target.positive
    regrets = matrix - matrix.diagonal()[:, None]
    if regrets.min() < 0:
        label = target.classes[regrets.min(axis=1).argmin()].item()
        raise InputError(
            f"For the class {label!r:.60}, a mistake costs less than the right answer. "
            "Give costs, with a row for each true class; write a gain as a negative cost."
        )
    if not regrets.any():
        raise InputError("No mistake costs anything, so every rule is as good. Give at least one a cost above 0.")
    if positive is None:
        return DecisionRule("costs", costs=matrix)
    false_positive, false_negative = regrets[1 - positive, positive], regrets[positive, 1 - positive]
    return DecisionRule("costs", positive, float(false_positive / (false_positive + false_negative)), costs=matrix)


def base_rates(prevalence: object, target: Target) -> np.ndarray:
    """Each class's share, from the positive class's, from a list in the order of the classes, or from a mapping."""
    classes, prevalence = len(target.classes), _by_label(prevalence)
    cure = "Give a share for each class, in order or by label" + (", or the positive one's." if classes == 2 else ".")
    if isinstance(prevalence, Mapping):
        shares = {
            class_code(label, target.classes): _number(share, "prevalence") for label, share in prevalence.items()
        }
    elif isinstance(prevalence, Real) and target.positive is not None:
        shares = {target.positive: float(prevalence)}
    else:
        shares = dict(enumerate(_numbers(prevalence, (classes,), f"The prevalence is {prevalence!r:.60}. {cure}")))
    if classes == 2 and len(shares) == 1:
        shares |= {1 - code: 1 - share for code, share in shares.items()}
    if len(shares) < classes:
        raise InputError(f"The prevalence names {len(shares)} of {classes} classes. {cure}")
    rates = np.array([shares[code] for code in range(classes)])
    if not (rates >= MIN_RATE).all():
        raise InputError(f"The prevalence is {prevalence!r:.60}. Give shares between 0 and 1, such as 0.02 for 2%.")
    if abs(rates.sum() - 1) > ROUNDING:
        raise InputError(f"The shares of the prevalence add up to {rates.sum():g}. Make them add up to 1.")
    return rates / rates.sum()


def _cost_matrix(costs: object, target: Target) -> np.ndarray:
    """(true class, decided class). Unless stated, a mistake costs 1 and a right answer 0."""
    classes, positive = len(target.classes), target.positive
    matrix = 1 - np.eye(classes)
    if not isinstance(costs, Mapping):
        fault = f"The costs are not a {classes} by {classes} matrix of numbers. "
        matrix = _numbers(costs, matrix.shape, fault + "Give a row for each true class, in sorted order.")
    elif costs and all(isinstance(row, Mapping) for row in costs.values()):
        for true, row in costs.items():
            for decided, cost in row.items():
                matrix[class_code(true, target.classes), class_code(decided, target.classes)] = _number(cost, "cost")
    elif not costs or not set(costs) <= {"fp", "fn"}:
        raise InputError(
            f"The costs are {costs!r:.60}. Give {{'fp': 1, 'fn': 10}}, a matrix, or {{true: {{decided: cost}}}}."
        )
    elif positive is None:
        raise InputError(f"The costs fp and fn need two classes, and there are {classes}. Give a cost matrix.")
    else:
        matrix[1 - positive, positive] = _number(costs.get("fp", 1), "cost")
        matrix[positive, 1 - positive] = _number(costs.get("fn", 1), "cost")
    if not (np.abs(matrix) <= MAX_COST).all():
        raise InputError(f"A cost is missing, infinite or above {MAX_COST:g}. Give finite numbers.")
    return matrix


def _by_label(given: object) -> object:
    """A pandas Series or frame is read by its labels, since `value_counts` does not follow the classes' order."""
    return given.T.to_dict() if hasattr(given, "T") and hasattr(given, "to_dict") else given


def _number(value: object, what: str) -> float:
    return float(_numbers(value, (), f"A {what} is {value!r:.60}. Give a number."))


def _numbers(values: object, shape: tuple[int, ...], fault: str) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(fault) from error
    if numbers.shape != shape:
        raise InputError(fault)
    return numbers
