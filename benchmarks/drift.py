"""False alarms on the held-out rows of real tables, and how often each fault is found. No model is fitted."""

import csv
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks import report
from foldwise.features.profiling import fit_profile
from foldwise.models.profile import KnownLevels, Profile
from foldwise.pipeline.drift import DriftCheck
from foldwise.pipeline.preparation import audit_table
from foldwise.pipeline.recipe import AuditRecipe
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Column
from foldwise.table.inputs import Inputs

SIZES = (1, 10, 100, 1_000)
BATCHES = {1: 200, 10: 40, 100: 10, 1_000: 2}
_COLUMNS_BROKEN = 5
_MIN_DISTINCT = 20  # values of a column that counts as an amount


def _one_in_ten(values: np.ndarray, replacement: float) -> np.ndarray:
    return np.where(np.arange(len(values)) % 10 == 0, replacement, values)


FAULTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {  # from a batch's values and the trained ones
    "times 100": lambda values, _: values * 100,
    "divided by 100": lambda values, _: values / 100,
    "-999 in a tenth": lambda values, _: _one_in_ten(values, -999),
    "all blank": lambda values, _: values * np.nan,
    "moved on, 73% past the range": lambda values, trained: values + np.nanmax(trained) - np.nanquantile(trained, 0.27),
}


@dataclass(frozen=True)
class Case:
    split: str
    columns: list[Column]
    training: Dataset
    test: Inputs
    known: KnownLevels

    def warnings(self, profile: Profile, batch: Inputs) -> list[str]:
        check = DriftCheck(self.columns, self.known, profile)
        check.count(batch, lambda *_: None, {})
        return check.messages()

    def batches(self, size: int, count: int, rng: np.random.Generator) -> Iterator[Inputs]:
        """Where the test rows are too few, all of them."""
        for _ in range(count if size < len(self.test) else 1):
            yield self.test.take(rng.choice(len(self.test), min(size, len(self.test)), replace=False))


def case_of(path: str, target: str) -> Case:
    audited = audit_table(AuditRecipe(path, target, threads=1))
    training, test = audited.rows(audited.test_split.training), audited.rows(audited.test_split.held_out)
    known = [
        frozenset([None, *column.values[np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:] >= 5]])
        for column in training.inputs.categories
    ]
    return Case(audited.setup.split, audited.schema.row_reader.columns, training, test.inputs, known)


def measure(case: Case) -> dict[tuple[str, int], float]:
    """The share of batches with a warning: any for ordinary ones, and one that names the column for a fault."""
    profile, rng = fit_profile(case.training, case.known), np.random.default_rng(0)
    trained, found = case.training.inputs.numbers, defaultdict(list)
    amounts = [index for index, values in enumerate(trained) if len(np.unique(values[:5_000])) >= _MIN_DISTINCT]
    for size in SIZES:
        for batch in case.batches(size, BATCHES[size], rng):
            found[f"ordinary, {case.split} split", size].append(bool(case.warnings(profile, batch)))
        for index in rng.permutation(amounts)[:_COLUMNS_BROKEN]:
            for batch in case.batches(size, 2, rng):
                for name, fault in FAULTS.items():
                    numbers = batch.numbers.copy()
                    numbers[index] = fault(numbers[index], trained[index])
                    if not np.array_equal(numbers[index], batch.numbers[index], equal_nan=True):
                        said = " ".join(case.warnings(profile, replace(batch, numbers=numbers)))
                        found[name, size].append(repr(case.columns[index].name) in said)
    return {key: float(np.mean(outcomes)) for key, outcomes in found.items()}


def summarised(results: list[dict[tuple[str, int], float]]) -> str:
    rows = []
    for name in [*(f"ordinary, {split} split" for split in ("random", "group", "time")), *FAULTS]:
        shares = [[result[name, size] for result in results if (name, size) in result] for size in SIZES]
        if all(shares):
            rows.append([name, str(len(shares[-1])), *(f"{np.mean(share):.1%}" for share in shares)])
    return report.table(["batches with a warning", "tables", *(f"batch of {size:,}" for size in SIZES)], rows)


def run(options: Namespace) -> str:
    with (options.tables / "manifest.csv").open(encoding="utf-8") as manifest:
        listed = [(str(options.tables / f"{row['name']}.parquet"), row["target"]) for row in csv.DictReader(manifest)]
    return summarised([measure(case_of(path, target)) for path, target in listed])
