"""Boosting and exact neighbours on a GPU, beside our CPU path and PyTorch. Times include all copies to and fro."""

import re
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

import foldwise
from benchmarks import report
from benchmarks.cases import generate
from benchmarks.race import race
from foldwise.engines.device import require_device

ROWS, COLUMNS, TREES, DEPTH = 10_000_000, 28, 100, 8
SEARCHED_ROWS, SEARCHED_COLUMNS, QUERIES, NEIGHBORS = 1_000_000, 32, 100_000, 10
# PyTorch is timed at its best of these. The largest holds 16 GB of distances.
TORCH_CHUNKS = (256, 1024, 4096)
DEVICES = ("cuda", "cpu")


def _boost(features: np.ndarray, labels: np.ndarray, device: str, threads: int) -> Any:
    model = foldwise.HistGradientBoostingClassifier(
        max_iter=TREES, max_depth=DEPTH, max_leaf_nodes=None, early_stopping=False, random_state=0
    )
    return model.set_params(device=device, n_jobs=threads).fit(features, labels)


def _search(rows: np.ndarray, queries: np.ndarray, device: str, threads: int) -> np.ndarray:
    index = foldwise.NearestNeighbors(n_neighbors=NEIGHBORS, device=device, n_jobs=threads)
    return index.fit(rows).kneighbors(queries)[1]


def _torch_search(rows: np.ndarray, queries: np.ndarray, chunk: int) -> np.ndarray:
    import torch

    sent = torch.from_numpy(rows).cuda()
    parts = torch.from_numpy(queries).cuda().split(chunk)
    found = [torch.cdist(part, sent).topk(NEIGHBORS, largest=False) for part in parts]
    torch.cat([one.values for one in found]).cpu()
    return torch.cat([one.indices for one in found]).cpu().numpy()


def _warm_race(runners: dict[str, Any], seconds: float) -> tuple[dict[str, float], dict[str, Any]]:
    race(runners, 0)
    return race(runners, seconds)


def _boosting(options: Namespace) -> str:
    case = generate(ROWS, COLUMNS)
    runners = {device: partial(_boost, case.X, case.y, device, options.threads) for device in DEVICES}
    times, models = _warm_race(runners, options.seconds)
    losses = {device: case.loss(model.predict_proba(case.X_test)) for device, model in models.items()}
    return report.table(
        [f"{TREES} trees of depth {DEPTH}, {case.shape}", "fit", "held-out log loss"],
        [[f"foldwise, {device}", report.seconds(times[device]), f"{losses[device]:.6f}"] for device in DEVICES],
    )


def _neighbors(options: Namespace) -> str:
    random = np.random.default_rng(0)
    rows, queries = (
        random.standard_normal((count, SEARCHED_COLUMNS), np.float32) for count in (SEARCHED_ROWS, QUERIES)
    )
    runners = {f"foldwise, {device}": partial(_search, rows, queries, device, options.threads) for device in DEVICES}
    runners |= {f"PyTorch, {chunk} at a time": partial(_torch_search, rows, queries, chunk) for chunk in TORCH_CHUNKS}
    times, found = _warm_race(runners, options.seconds)
    ratio = min(taken for name, taken in times.items() if name.startswith("PyTorch")) / times["foldwise, cuda"]
    table = report.table(
        [f"{NEIGHBORS} nearest of {QUERIES:,} queries in {len(rows):,} x {SEARCHED_COLUMNS}", "time", "as the CPU's"],
        [
            [name, report.seconds(times[name]), f"{(found[name] == found['foldwise, cpu']).mean():.4%}"]
            for name in times
        ],
    )
    return f"{table}\n\n- Neighbours, PyTorch's best time over ours: **{ratio:.2f}x**."


def run(options: Namespace) -> str:
    require_device()
    import torch

    setting = report.setting(options.threads, ("numba", "numba-cuda", "torch"))
    cases = {"boosting": _boosting, "neighbours": _neighbors}
    tables = [case(options) for name, case in cases.items() if re.search(options.only or "", name)]
    return "\n\n".join([f"{torch.cuda.get_device_name(0)}; {setting}", *tables])
