import numpy as np
import polars as pl
import pytest

import foldwise as fw


@pytest.fixture(scope="session")
def markup():
    """A name that would run, or end an attribute, if it were not escaped."""
    return """"'><img src=x onerror=window.ran=1></script>{{7*7}}"""


@pytest.fixture(scope="session")
def models(markup):
    """A model for each task, with markup in the names of its columns, levels and classes."""
    random = np.random.default_rng(0)
    size, other, noise = random.normal(size=(3, 400))
    kind = random.choice(["plain", markup], 400)
    table = pl.DataFrame({markup: size, "kind": kind, "other": other})
    value = 2 * size + 2 * (kind == markup) + noise
    targets = {
        "binary": np.where(value > 1.5, markup, "no"),
        "multiclass": np.array(["low", markup, "high"])[np.digitize(value, [0, 2])],
        "regression": value,
    }
    return {
        task: fw.fit(
            table.with_columns(pl.Series(f"y{markup}", target)),
            f"y{markup}",
            models=["linear", "tree", "bayes"][: 2 if task == "regression" else 3],
            effort="quick",
            folds=3,
            **({"costs": {"fp": 1, "fn": 4}} if task == "binary" else {}),
        )
        for task, target in targets.items()
    }
