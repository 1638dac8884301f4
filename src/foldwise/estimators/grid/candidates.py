"""The settings of a grid as unfitted steps, with keys that are equal where work can be shared."""

from collections.abc import Collection, Hashable
from numbers import Number
from typing import NamedTuple

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from foldwise.estimators.base import Estimator


class PipelineStep(NamedTuple):
    name: str  # empty for an estimator that is not in a pipeline
    template: BaseEstimator  # never fitted
    key: Hashable


class GridCandidate(NamedTuple):
    number: int
    parameters: dict[str, object]
    transformers: list[PipelineStep]
    model: PipelineStep  # candidates with the same key, after the same transformers, can be fitted together
    is_ours: bool


def is_skipped(step: object) -> bool:
    return step is None or isinstance(step, str)


def is_ours(estimator: BaseEstimator) -> bool:
    """A user's subclass is not: sharing would go round its `fit`."""
    kind: type = type(estimator)
    return issubclass(kind, Estimator) and kind.__module__.startswith("foldwise.")


def _key(value: object) -> object:
    """1, 1.0 and True are three settings. Other objects are alike only if they are the same one."""
    if isinstance(value, tuple | list):
        return type(value), *map(_key, value)
    return (type(value), value) if value is None or isinstance(value, str | Number) else id(value)


def _keys(parameters: dict[str, object], without: Collection[str] = ()) -> Hashable:
    return frozenset((name, _key(value)) for name, value in parameters.items() if name not in without)


def addressed_to(step: str, parameters: dict[str, object]) -> dict[str, object]:
    prefix = f"{step}__" if step else ""
    return {name.removeprefix(prefix): value for name, value in parameters.items() if name.startswith(prefix)}


def _steps_of(estimator: BaseEstimator, names: Collection[str]) -> list[tuple[str, BaseEstimator]] | None:
    """None unless each step can be fitted by itself, and each of the `names` belongs to one."""
    if is_ours(estimator):
        return [("", estimator)]
    if type(estimator) is not Pipeline or estimator.memory or estimator.verbose:
        return None
    if set(estimator.transform_input or ()) - {"X_val"}:  # the default, which is idle without routing
        return None
    try:
        estimator._validate_steps()
    except (TypeError, ValueError):
        return None
    is_addressed = {name.partition("__")[0] for name in names} <= set(estimator.named_steps)
    return list(estimator.steps) if is_addressed and not hasattr(estimator, "_skl_callbacks") else None


def _is_valid(template: BaseEstimator) -> bool:
    try:
        template._validate_params()
    except ValueError:
        return False
    return True


def read_candidates(
    estimator: BaseEstimator, grid: list[dict[str, object]], fit_parameters: Collection[str], only_predicts: bool
) -> list[GridCandidate] | None:
    """None if the estimator must be fitted whole. One with a bad parameter counts as foreign, and so fails alone."""
    steps = _steps_of(estimator, {*fit_parameters, *(name for parameters in grid for name in parameters)})
    if steps is None or (steps[0][0] and not all("__" in name for name in fit_parameters)):
        return None
    made: dict[Hashable, PipelineStep] = {}

    def step_of(name: str, default: BaseEstimator, parameters: dict[str, object]) -> PipelineStep:
        origin: BaseEstimator = parameters.get(name, default)
        own = addressed_to(name, parameters)
        if (key := (name, _key(origin), _keys(own))) in made:
            return made[key]
        if not own:
            template = clone(origin, safe=False)
        elif is_ours(origin) and own.keys() <= set(origin._get_param_names()):
            # Our estimators write to no parameter, so one clone serves them all.
            template = step_of(name, origin, {}).template._with(**own)
        else:
            template = clone(origin, safe=False).set_params(**clone(own, safe=False))
        return made.setdefault(key, PipelineStep(name, template, key))

    candidates = []
    for number, parameters in enumerate(grid):
        *transformers, (name, template, _) = chain = [step_of(*step, parameters) for step in steps]
        shareable = template._shareable(only_predicts) if is_ours(template) and _is_valid(template) else None
        if is_skipped(template) or not all(map(_takes_rows, chain if shareable is None else transformers)):
            return None
        alike = id(parameters.get(name)), shareable, _keys(addressed_to(name, parameters), shareable or ())
        model = PipelineStep(name, template, alike if shareable else number)
        candidates.append(GridCandidate(number, parameters, transformers, model, shareable is not None))
    return candidates


def _takes_rows(step: PipelineStep) -> bool:
    """As opposed to a table of distances or kernel values, whose columns are split too."""
    if is_skipped(step.template):
        return step.template in (None, "passthrough")
    return not (hasattr(step.template, "__sklearn_tags__") and get_tags(step.template).input_tags.pairwise)
