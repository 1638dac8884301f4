"""The choice of split, and the columns that stop being features because of it. Labels serve only to stratify."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.auditing.duplicates import merge_groups
from foldwise.auditing.entities import Entity, find_entities
from foldwise.auditing.timeline import find_time, hint_at_year
from foldwise.choices import MIN_COUNT, SplitKind
from foldwise.errors import InputError
from foldwise.folds import Layout
from foldwise.models.encoders.calendar import DAY
from foldwise.models.finding import Finding, keeping
from foldwise.objectives.tasks import has_classes
from foldwise.table import names
from foldwise.table.disclosure import microaggregate
from foldwise.table.fields import Field

NEW_ENTITY_SHARE = 0.2
_LATER_SHARE = 0.2
_INDEPENDENT = "split='random'"


@dataclass(frozen=True)
class SplitOptions:
    """What the user said about the split."""

    split: Literal["auto"] | SplitKind
    group: Field | None
    time: Field | None
    keep: Collection[str]
    test_size: float


@dataclass(frozen=True)
class SplitStrategy:
    """The time and the group that every split obeys, and the features that remain."""

    features: list[Field]
    findings: list[Finding]
    time: Field | None = None
    group: Entity | None = None
    hidden: tuple[Entity, ...] = ()  # entities that are no longer features

    @property
    def kind(self) -> SplitKind:
        return "time" if self.time else "group" if self.group else "random"

    @property
    def compared(self) -> list[Field]:
        """The columns in which equal rows agree. With the time among them, a split in time keeps such rows together."""
        return [
            *([self.time] if self.time else []),
            *(field for field in self.features if not _same_column(field, self.time)),
        ]

    def layout(self, y: np.ndarray, clusters: np.ndarray | None = None) -> Layout:
        """`clusters` tie equal rows together."""
        groups = None if self.group is None else self.group.groups
        if self.time:
            return Layout(y, groups, time_order(self.time))
        return Layout(y, clusters if groups is None else groups if clusters is None else merge_groups(groups, clusters))


def choose_split(
    features: Sequence[Field], fields: Sequence[Field], y: np.ndarray, options: SplitOptions
) -> SplitStrategy:
    """`fields` are the features and the columns that the user dropped, through which rows still depend on others."""
    if options.split == "random":
        return SplitStrategy(list(features), [])
    result = SplitStrategy(list(features), [])
    time = options.time or find_time(fields)
    if time is None and options.split == "time":
        raise InputError("No column holds the dates of events. Name the one that orders the rows, with time.")
    if time is not None:
        result = _with_time(result, time, y, options)
    elif options.group is None:
        result.findings.extend(hint_at_year(features))
    if options.group is not None:
        return with_group(result, [Entity.of(options.group)], options)
    entities = find_entities([field for field in fields if not _same_column(field, result.time)])
    if options.split == "group" and not entities:
        raise InputError("No column looks like the code of a repeated entity. Name one, with group.")
    if not entities:
        return result
    if result.time and options.split != "group":
        return _hide_unseen_entities(result, entities, y, options)
    return with_group(result, entities, options)


def time_order(time: Field) -> np.ndarray:
    """A row with no time counts as the earliest, so it is never scored."""
    return np.where(time.missing, -np.inf, time.values)


def _with_time(before: SplitStrategy, time: Field, y: np.ndarray, options: SplitOptions) -> SplitStrategy:
    obstacle = None
    if options.time is None and options.split != "time":
        is_grouped = options.group is not None or options.split == "group"
        obstacle = "a split by group was asked for" if is_grouped else _obstacle(time, y, options.test_size)
    features = []
    for field in before.features:
        if field.name not in options.keep and field.kind == "date" and (obstacle is None or _same_column(field, time)):
            features.append(field.having(absolute=False))
        elif field.name in options.keep or not _same_column(field, time):
            features.append(field)
    message = f"{time.name!r} runs from {_span(time)}"
    if obstacle:
        message += f", but the split is not by time, because {obstacle}. Later rows may score worse."
        finding = Finding("time", (time.name,), "none", message, f"time={time.name!r}")
        return replace(before, features=features, findings=[finding])
    message += ", so folds and test rows go forward in time."
    if time.name not in options.keep:
        message += " Its raw value is no feature" + (", only its recurring parts." if time.kind == "date" else ".")
    if undated := np.count_nonzero(time.missing):
        message += f" Rows with no time are only trained on: {undated:,}."
    finding = Finding("time", (time.name,), "split", message, f"{_INDEPENDENT}, another time, or {keeping(time.name)}")
    return replace(before, features=features, findings=[finding], time=time)


def _obstacle(time: Field, y: np.ndarray, test_size: float) -> str | None:
    """Why these rows cannot go forward in time."""
    layout, share = Layout(y, time=time_order(time)), test_size or _LATER_SHARE
    cut = layout.hold_out(share, seed=0)
    folds = layout.take(cut.training).folds(2, seed=0)
    if len(folds) < 2 or not share / 4 <= len(cut.held_out) / len(y) <= (1 + share) / 2:
        return "it has too few distinct values"
    if has_classes(y):
        trained = np.bincount(y[cut.training], minlength=y.max() + 1)
        if (trained[y[cut.held_out]] == 0).any() or not np.ptp(y[cut.training[folds[0].training]]):
            return "that would leave a class with no training rows"
    return None


def with_group(before: SplitStrategy, entities: Sequence[Entity], options: SplitOptions) -> SplitStrategy:
    """Split by the first entity. Those nested in it would be new in every held-out row, so they go too."""
    chosen, findings, hidden = entities[0], [], []
    for entity in entities:
        name = entity.field.name
        is_nested = entity is chosen or _is_nested(entity, chosen)
        is_dropped = is_nested and name not in options.keep
        if entity is chosen:
            message = f"{entity.evidence}, so each value stays on one side of every split."
            action, overrule = "split", f"{_INDEPENDENT}, another group, or {keeping(name)}"
        elif is_dropped:
            message = f"{entity.evidence}. Each lies within one {chosen.field.name!r}, so it is kept together too."
            action, overrule = "dropped", keeping(name)
        else:
            message = f"{entity.evidence}. The scores hold for values that the model has seen."
            action, overrule = "kept", f"group={name!r}"
        findings.append(
            Finding("group", (name,), action, message + (" It is no feature." if is_dropped else ""), overrule)
        )
        hidden += [entity] if is_dropped else []
    return replace(_hide(before, hidden, findings), group=chosen)


def _hide_unseen_entities(
    before: SplitStrategy, entities: Sequence[Entity], y: np.ndarray, options: SplitOptions
) -> SplitStrategy:
    """In time, a code is a fair feature if later rows mostly have known values, unless it is a key."""
    cut = before.layout(y).hold_out(options.test_size or _LATER_SHARE, seed=0)
    hidden, findings = [], []
    for entity in entities if len(cut.held_out) else ():
        name, share = entity.field.name, entity.new_share(cut.training, cut.held_out)
        if name not in options.keep and (names.is_key(name) or share >= NEW_ENTITY_SHARE):
            message = f"{entity.evidence}; {share:.0%} of the latest rows have a new one. It is no feature."
            findings.append(Finding("group", (name,), "dropped", message, f"{keeping(name)}, or both group and time"))
            hidden.append(entity)
    return _hide(before, hidden, findings)


def _hide(before: SplitStrategy, hidden: list[Entity], findings: list[Finding]) -> SplitStrategy:
    features = [field for field in before.features if not any(_same_column(field, entity.field) for entity in hidden)]
    return replace(before, features=features, findings=[*before.findings, *findings], hidden=tuple(hidden))


def _is_nested(inner: Entity, outer: Entity) -> bool:
    owner = np.zeros(inner.groups.max() + 1, np.int64)
    owner[inner.groups] = outer.groups
    return bool((owner[inner.groups] == outer.groups).all())


def _same_column(field: Field, other: Field | None) -> bool:
    """Whether both are one column. Values given beside the table are never one of its columns, whatever their name."""
    return other is not None and field.values is other.values


def _span(time: Field) -> str:
    """The finding is saved, so an end that few rows have gives way to the mean of the outermost."""
    values = time.values[~time.missing] // DAY if time.kind == "date" else time.values[~time.missing]
    ends = np.array([values.min(), values.max()])
    shown = microaggregate(ends, values, MIN_COUNT)
    words = map(str, shown.astype(np.int64).astype("M8[D]")) if time.kind == "date" else map("{:.10g}".format, shown)
    return "about " * bool((shown != ends).any()) + " to ".join(words)
