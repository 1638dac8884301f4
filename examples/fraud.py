"""Card payments, of which few are fraud: from costs to a rule, and on to a country with less fraud.

Run as `python examples/fraud.py FOLDER`. It writes fraud.html and fraud.fw there.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import foldwise as fw

REVIEW, FRAUD = 5, 200  # the cost of checking an honest payment, and of missing a fraud


def payments(rows: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    amount, hour = rng.lognormal(3.5, 1.1, rows).round(2), rng.integers(0, 24, rows)
    card_age_days, payments_today = rng.exponential(600, rows).round(), rng.poisson(1.2, rows)
    channel = rng.choice(["shop", "online", "cash machine"], rows, p=[0.55, 0.35, 0.1])
    abroad = rng.random(rows) < 0.08
    risk = -11.5 + 0.9 * np.log(amount) + 0.7 * payments_today + 1.5 * (hour < 5) + 2.5 * (card_age_days < 30)
    risk += (channel == "online") * (1 + 3 * abroad)
    columns = {"amount": amount, "hour": hour, "card_age_days": card_age_days, "payments_today": payments_today}
    fraud = rng.random(rows) < 1 / (1 + np.exp(-risk))
    return pl.DataFrame(columns | {"channel": channel, "abroad": abroad, "fraud": fraud})


def main(folder: Path) -> None:
    model = fw.fit(
        payments(20_000, seed=0),
        "fraud",
        costs={"fp": REVIEW, "fn": FRAUD},
        models=["linear", "boosting"],
        effort="quick",
    )
    later = payments(50_000, seed=1)
    fraud, chance = later["fraud"].to_numpy(), model.predict_proba(later)[:, 1]
    threshold = model.summary()["decision"]["rule"]["threshold"]
    print(f"{fraud.mean():.1%} of {len(later):,} new payments are fraud. The cost of a payment, if we review")
    for name, reviewed in {
        "none": np.zeros(len(later), bool),
        "all": np.ones(len(later), bool),
        "those above 50%": chance > 0.5,
        f"those above {threshold:.1%} (the rule)": model.predict(later),
    }.items():
        print(f"  {name:<30}{np.mean(REVIEW * (reviewed & ~fraud) + FRAUD * (fraud & ~reviewed)):.2f}")

    for name, one in {"As trained": model, "At 0.2% fraud": model.with_prevalence(0.002)}.items():
        expected = one.summary()["decision"]["expected"]
        print(f"{name}, expect a precision of {expected['precision']:.0%} and a recall of {expected['recall']:.0%}.")

    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "fraud.fw")
    model.report(folder / "fraud.html")
    print(f"The report is {folder / 'fraud.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
