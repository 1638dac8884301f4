"""The choice of split, and the columns that stop being features because of it. Labels serve only to stratify."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.auditing.duplicates import linked
from foldwise.auditing.entities import Entity, find_entities
from foldwise.auditing.timeline import find_time, hint_at_year
from foldwise.errors import InputError
from foldwise.folds import Layout
from foldwise.models.finding import Finding, keeping
from foldwise.table import names
from foldwise.table.schema import Field

SplitKind = Literal["random", "group", "time"]

NEW_ENTITY_SHARE = 0.2
_LATER_SHARE = 0.2
_INDEPENDENT = "split='random'"


@dataclass(frozen=True)
class Wishes:
    """What the user said about the split."""

    split: Literal["auto"] | SplitKind
    group: Field | None
    time: Field | None
    keep: Collection[str]
    test_size: float


@dataclass(frozen=True)
class Arrangement:
    """What the splits obey, and the features that remain."""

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
        return [*([self.time] if self.time else []), *(field for field in self.features if not _is(field, self.time))]

    def layout(self, y: np.ndarray, clusters: np.ndarray | None = None) -> Layout:
        """`clusters` tie equal rows together."""
        groups = None if self.group is None else self.group.groups
        if self.time:
            return Layout(y, groups, moments(self.time))
        return Layout(y, clusters if groups is None else groups if clusters is None else linked(groups, clusters))


def arrange(features: Sequence[Field], dropped: Sequence[Field], y: np.ndarray, wishes: Wishes) -> Arrangement:
    """A column that the user `dropped` is no feature, but the rows still depend on each other through it."""
    if wishes.split == "random":
        return Arrangement(list(features), [])
    fields = [*features, *dropped]
    result = Arrangement(list(features), [])
    time = wishes.time or find_time(fields)
    if time is None and wishes.split == "time":
        raise InputError("No column holds the dates of events. Name the one that orders the rows, with time.")
    if time is not None:
        result = _with_time(result, time, y, wishes)
    elif wishes.group is None:
        result.findings.extend(hint_at_year(features))
    if wishes.group is not None:
        return with_group(result, [Entity.of(wishes.group)], wishes)
    entities = find_entities([field for field in fields if not _is(field, result.time)])
    if wishes.split == "group" and not entities:
        raise InputError("No column looks like the code of a repeated entity. Name one, with group.")
    if result.time and wishes.split != "group":
        return _without_strangers(result, entities, y, wishes)
    return with_group(result, entities, wishes) if entities else result


def moments(time: Field) -> np.ndarray:
    """A row with no time counts as the earliest, so it is never scored."""
    return np.where(time.missing, -np.inf, time.values)


def _with_time(before: Arrangement, time: Field, y: np.ndarray, wishes: Wishes) -> Arrangement:
    obstacle = None
    if wishes.time is None and wishes.split != "time":
        is_grouped = wishes.group is not None or wishes.split == "group"
        obstacle = "a split by group was asked for" if is_grouped else _obstacle(time, y, wishes.test_size)
    features = []
    for field in before.features:
        if field.name not in wishes.keep and field.kind == "date" and (obstacle is None or _is(field, time)):
            features.append(field.having(absolute=False))
        elif field.name in wishes.keep or not _is(field, time):
            features.append(field)
    span = " to ".join(_shown(time, end(time.values)) for end in (np.nanmin, np.nanmax))
    message = f"{time.name!r} runs from {span}"
    if obstacle:
        message += f", but the split is not by time, because {obstacle}. Later rows may score worse."
        finding = Finding("time", (time.name,), "none", message, f"time={time.name!r}")
        return replace(before, features=features, findings=[finding])
    message += ", so folds and test rows go forward in time."
    if time.name not in wishes.keep:
        message += " Its raw value is no feature" + (", only its recurring parts." if time.kind == "date" else ".")
    if undated := np.count_nonzero(time.missing):
        message += f" Rows with no time are only trained on: {undated:,}."
    finding = Finding("time", (time.name,), "split", message, f"{_INDEPENDENT}, another time, or {keeping(time.name)}")
    return replace(before, features=features, findings=[finding], time=time)


def _obstacle(time: Field, y: np.ndarray, test_size: float) -> str | None:
    """Why these rows cannot go forward in time."""
    layout, share = Layout(y, time=moments(time)), test_size or _LATER_SHARE
    cut = layout.hold_out(share, seed=0)
    folds = layout.take(cut.training).folds(2, seed=0)
    if len(folds) < 2 or not share / 4 <= len(cut.held_out) / len(y) <= (1 + share) / 2:
        return "it has too few distinct values"
    if y.dtype.kind == "i":
        trained = np.bincount(y[cut.training], minlength=y.max() + 1)
        if (trained[y[cut.held_out]] == 0).any() or not np.ptp(y[cut.training[folds[0].training]]):
            return "that would leave a class with no training rows"
    return None


def with_group(before: Arrangement, entities: Sequence[Entity], wishes: Wishes) -> Arrangement:
    """Split by the first entity. Those nested in it would be new in every held-out row, so they go too."""
    chosen, findings, hidden = entities[0], [], []
    for entity in entities:
        name = entity.field.name
        is_nested = entity is chosen or _is_nested(entity, chosen)
        goes = is_nested and name not in wishes.keep
        if entity is chosen:
            message = f"{entity.evidence}, so each value stays on one side of every split."
            action, overrule = "split", f"{_INDEPENDENT}, another group, or {keeping(name)}"
        elif goes:
            message = f"{entity.evidence}. Each lies within one {chosen.field.name!r}, so it is kept together too."
            action, overrule = "dropped", keeping(name)
        else:
            message = f"{entity.evidence}. The scores hold for values that the model has seen."
            action, overrule = "kept", f"group={name!r}"
        findings.append(Finding("group", (name,), action, message + (" It is no feature." if goes else ""), overrule))
        hidden += [entity] if goes else []
    return replace(_hiding(before, hidden, findings), group=chosen)


def _without_strangers(before: Arrangement, entities: Sequence[Entity], y: np.ndarray, wishes: Wishes) -> Arrangement:
    """In time, a code is a fair feature if later rows mostly have known values, unless it is a key."""
    cut = before.layout(y).hold_out(wishes.test_size or _LATER_SHARE, seed=0) if entities else None
    hidden, findings = [], []
    for entity in entities if cut and len(cut.held_out) else ():
        assert cut
        name, share = entity.field.name, entity.new_share(cut.training, cut.held_out)
        if name not in wishes.keep and (names.is_key(name) or share >= NEW_ENTITY_SHARE):
            message = f"{entity.evidence}; {share:.0%} of the latest rows have a new one. It is no feature."
            findings.append(Finding("group", (name,), "dropped", message, f"{keeping(name)}, or both group and time"))
            hidden.append(entity)
    return _hiding(before, hidden, findings)


def _hiding(before: Arrangement, hidden: list[Entity], findings: list[Finding]) -> Arrangement:
    features = [field for field in before.features if not any(_is(field, entity.field) for entity in hidden)]
    return replace(before, features=features, findings=[*before.findings, *findings], hidden=tuple(hidden))


def _is_nested(inner: Entity, outer: Entity) -> bool:
    owner = np.zeros(inner.groups.max() + 1, np.int64)
    owner[inner.groups] = outer.groups
    return bool((owner[inner.groups] == outer.groups).all())


def _is(field: Field, other: Field | None) -> bool:
    """Whether both are one column. Values given beside the table are never one of its columns, whatever their name."""
    return other is not None and field.values is other.values


def _shown(time: Field, value: float) -> str:
    return str(np.datetime64(int(value), "s").astype("datetime64[D]")) if time.kind == "date" else f"{value:.10g}"
