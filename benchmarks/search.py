"""The whole of `foldwise.fit` against the recorded losses of other tools.

The folder's peer-scores.csv has each peer's test loss (table, peer, metric, loss, seconds). The test rows are the first
quarter of `default_rng(0).permutation(rows)`.
"""

import re
import subprocess
import sys
import time
from argparse import Namespace
from statistics import median

import numpy as np
import polars as pl

import foldwise
from benchmarks.cases import generate
from benchmarks.report import progress, setting, table

RUNS = {"default": None, "12 s": 12, "120 s": 120}
DRAW = 0.001  # between log losses


def measure(options: Namespace, name: str, task: str, target: str, limit: float | None) -> tuple[float, float]:
    data = pl.read_parquet(options.tables / f"{name}.parquet")
    test, train = (data[part] for part in np.split(np.random.default_rng(0).permutation(len(data)), [len(data) // 4]))
    began = time.perf_counter()
    model = foldwise.fit(
        train, target, task=task, split="random", test_size=0, time_limit=limit, threads=options.threads
    )
    taken, summary = time.perf_counter() - began, model.summary()
    loss = model.evaluate(test)[summary["metric"]]
    members = " ".join(f"{member['name']}:{member['weight']:.2f}" for member in summary["members"])
    progress(name, limit, f"{loss:.5g}", f"{taken:.1f} s", f"{len(summary['leaderboard'])} entries", members)
    return loss, taken


def million_rows(threads: int) -> None:
    """Run in a process of its own, whose peak memory includes the table."""
    import resource

    case = generate(1_000_000, 30)
    began = time.perf_counter()
    summary = foldwise.fit(case.X, case.y, threads=threads).summary()
    taken, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    entries, loss = len(summary["leaderboard"]), summary["test"]["log_loss"]
    print(
        f"- A generated table of a million rows and 30 columns takes **{taken:.0f} s** and **{peak:.2f} GB**",
        end=" at the ",
    )
    print(f"default effort, for {entries} entries and a test log loss of {loss:.4f}.")


def run(options: Namespace) -> str:
    """`--peers` picks among the runs: default, 12 s, 120 s and million."""
    runs = {name: limit for name, limit in RUNS.items() if re.search(options.peers or "", name)}
    peers = pl.read_csv(options.tables / "peer-scores.csv")
    foldwise.fit(*(lambda case: (case.X, case.y))(generate(300, 4)))
    rows, ratios, seconds, against_autogluon = [], {name: {} for name in runs}, {name: [] for name in runs}, []
    for name, task, target in pl.read_csv(options.tables / "manifest.csv")["name", "task", "target"].iter_rows():
        if not re.search(options.only or "", name):
            continue
        losses = dict(peers.filter(table=name)["peer", "loss"].iter_rows())
        best = min(losses, key=losses.__getitem__)
        row = [name, f"{losses[best]:.5g} ({best})", f"{losses['autogluon']:.5g}"]
        for label, limit in runs.items():
            loss, taken = measure(options, name, task, target, limit)
            draw = 0 if task == "regression" else DRAW
            ratio = loss / losses[best]
            ratios[label][name] = min(ratio, 1) if loss <= losses[best] + draw else ratio
            seconds[label].append(taken)
            if limit is None:
                against_autogluon.append(loss <= losses["autogluon"] + draw)
            row.append(f"{loss:.5g} ({'draw' if ratios[label][name] == 1 else f'{ratio:.3f}x'}), {taken:.1f} s")
        rows.append(row)
    figures = [
        f"- {label.capitalize()}: at or below the mark on **{len(found) - len(lost)} of {len(found)}**, "
        f"in a median of {median(seconds[label]):.1f} s and at most {max(seconds[label]):.1f} s."
        + (f" **We lose** at {', '.join(lost)}." if lost else "")
        for label, found in ratios.items()
        for lost in [[f"{ratio:.3f}x ({name})" for name, ratio in found.items() if ratio > 1]]
    ]
    parts = [
        setting(options.threads, ["numba", "numpy"]),
        "\n".join(figures),
        table(["table", "mark", "AutoGluon", *runs], rows),
    ]
    if against_autogluon:
        parts.insert(2, f"- The default effort is at or below AutoGluon on {sum(against_autogluon)} of {len(rows)}.")
    if re.search(options.peers or "", "million"):
        script = f"from benchmarks.search import million_rows; million_rows({options.threads})"
        parts.append(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout)
    return "\n\n".join(parts)
