"""Reading and auditing a long table, against Polars reading it and doing nothing else."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

import foldwise as fw
from benchmarks.race import OURS, peak_megabytes, race
from benchmarks.report import progress, seconds, setting, table

ROWS = 1_000_000
WIDE_ROWS, WIDE_COLUMNS = 1_000, 5_000


def mixed_table(rows: int) -> pl.DataFrame:
    """30 columns, which give the audit a key, an entity, a time and a leak to find."""
    random = np.random.default_rng(0)
    floats = random.normal(size=(12, rows)).round(4)
    churned = floats[0] + floats[1] * floats[2] + random.normal(size=rows) > 0.5
    floats[8:, ::13] = np.nan

    def drawn(form: str, count: int) -> pl.Series:
        return pl.Series([form.format(number) for number in range(count)]).gather(random.integers(0, count, rows))

    columns = {
        "order": "A" + pl.Series(random.permutation(rows)).cast(pl.String),
        "customer_id": drawn("C{}", rows // 20),
        "when": (1.6e9 + random.uniform(0, 1e8, rows)).astype("datetime64[s]").astype("datetime64[ms]"),
        "note": drawn("the parcel number {} came", 500) + drawn(" on day {} of the week", 500),
        **{f"measure_{number}": values for number, values in enumerate(floats)},
        **{f"count_{number}": random.poisson(4**number, rows) for number in range(5)},
        **{f"kind_{count}": drawn("kind {}", count) for count in (3, 5, 12, 25, 40)},
        **{f"flag_{number}": random.random(rows) < 0.3 for number in range(2)},
        "refund": np.where(churned, floats[3], np.nan),
        "churn": np.where(churned, "yes", "no"),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _warmed_audit(small: Path, path: Path, threads: int) -> Callable[[], Any]:
    fw.audit(small, "churn", threads=threads)
    return partial(fw.audit, path, "churn", threads=threads)


def run(options: Namespace) -> str:
    with TemporaryDirectory() as name:
        folder, rows, ratios = Path(name), [], []
        mixed_table(2_000).write_csv(folder / "small.csv")
        mixed_table(ROWS // 10).write_csv(folder / "short.csv")
        long = mixed_table(ROWS)
        long.write_csv(folder / "long.csv")
        long.write_parquet(folder / "long.parquet")
        wide = np.random.default_rng(0).normal(size=(WIDE_ROWS, WIDE_COLUMNS)).round(4)
        pl.DataFrame(wide).with_columns(churn=wide[:, :9].sum(axis=1) > 0).write_csv(folder / "wide.csv")
        cases = {
            f"CSV, {ROWS // 10:,} x 30": "short.csv",
            f"CSV, {ROWS:,} x 30": "long.csv",
            f"Parquet, {ROWS:,} x 30": "long.parquet",
            f"CSV, {WIDE_ROWS:,} x {WIDE_COLUMNS:,}": "wide.csv",
        }
        for case, file in cases.items():
            if options.only and options.only not in case:
                continue
            prepare = partial(_warmed_audit, folder / "small.csv", folder / file, options.threads)
            read = pl.read_csv if file.endswith(".csv") else pl.read_parquet
            times, _ = race({OURS: prepare(), "polars": partial(read, folder / file)}, options.seconds)
            allowed = seconds(3 * times["polars"] + 1) if "x 30" in case else ""
            memory = f"{peak_megabytes(prepare):,.0f} MB"
            rows.append([case, seconds(times[OURS]), seconds(times["polars"]), allowed, memory])
            ratios.append(
                f"- {case}: `audit` takes {times[OURS] / times['polars']:.1f} times as long as the read alone."
            )
            progress(*rows[-1])
    header = ["table", "`audit`", "Polars' read", "3 reads and a second", "peak memory of `audit`"]
    return "\n\n".join([setting(options.threads, ["polars", "numpy"]), *ratios, table(header, rows)])
