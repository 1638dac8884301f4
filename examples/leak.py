"""A churn table with a column that is filled in only after a customer has left.

Kept, it gives a perfect score and a useless model. By default the audit drops it.

    python examples/leak.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import foldwise as fw

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

random, rows = np.random.default_rng(0), 2_000
months, complaints = random.integers(1, 72, rows), random.poisson(1.5, rows)
plan = random.choice(["monthly", "yearly"], rows)
left = 0.7 * complaints - 0.05 * months + (plan == "monthly") + random.logistic(size=rows) > 0.5
customers = pl.DataFrame(
    {
        "months": months,
        "complaints": complaints,
        "plan": plan,
        "closing_fee": np.where(left, random.uniform(10, 90, rows).round(2), np.nan),
        "churn": np.where(left, "yes", "no"),
    },
    nan_to_null=True,
)

models = ["linear", "tree", "boosting"]
honest = fw.fit(customers, "churn", models=models, effort="quick")
fooled = fw.fit(customers, "churn", models=models, effort="quick", keep="closing_fee")

for finding in honest.summary()["findings"]:
    print(f"{finding['kind']} ({finding['action']}): {finding['message']}")
print(f"Test accuracy with the leak: {fooled.summary()['test']['accuracy']:.1%}")
print(f"Test accuracy without it:    {honest.summary()['test']['accuracy']:.1%}")
honest.report(folder / "leak.html")
print(f"Wrote {folder / 'leak.html'}")
