"""A run as plain values: what `--json` prints."""

from dataclasses import asdict

from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Setup
from foldwise.store.records import Json
from foldwise.table.schema import Schema
from foldwise.table.target import Target


def audit_summary(target: Target, schema: Schema, setup: Setup) -> dict[str, Json]:
    return {
        "task": target.task,
        "target": target.name,
        "classes": target.classes.tolist() or None,
        "positive": None if target.positive is None else target.classes[target.positive].item(),
        "metric": setup.metric,
        "types": dict(setup.types),
        "columns": {column.name: column.kind for column in schema.columns},
        "rows": {"train": setup.training_rows, "test": setup.test_rows},
        "split": {
            "kind": setup.split,
            "column": setup.time if setup.split == "time" else setup.group,
            "group": setup.group,
            "folds": setup.folds,
            "repeats": setup.repeats,
            "comparison": None if setup.comparison is None else asdict(setup.comparison),
        },
        "seed": setup.seed,
        "findings": [asdict(finding) | {"columns": list(finding.columns)} for finding in setup.findings],
    }


def run_summary(fitted: Fitted) -> dict[str, Json]:
    from foldwise.families.kept_rows import rows_kept_by
    from foldwise.report.verdict import verdict_of

    results = fitted.results
    ends, gain_ends = (
        None if intervals is None else {name: pair and list(pair) for name, pair in intervals.items()}
        for intervals in (results.test_intervals, results.test_gain_intervals)
    )
    return {
        **audit_summary(fitted.target, fitted.schema, results.setup),
        **results.ranking.summary(),
        **verdict_of(fitted).summary(),
        "members": [{"name": one.name, "family": one.family, "weight": one.weight} for one in fitted.blend.members],
        "rows_kept_by": rows_kept_by(fitted),
        "refit": results.refit,
        "members_from": results.source,
        "fits": results.fits,
        "decision": fitted.decision.summary(),
        "insights": fitted.insights and fitted.insights.summary(),
        "test": None if results.test is None else dict(results.test),
        "test_interval": ends and ends.get(results.setup.metric),
        "test_intervals": ends,
        "test_baseline": None if results.test_baseline is None else dict(results.test_baseline),
        "test_gain": results.test_gain(results.setup.metric),
        "test_gain_interval": gain_ends and gain_ends.get(results.setup.metric),
        "test_gain_intervals": gain_ends,
    }
