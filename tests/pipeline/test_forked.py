import multiprocessing
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import foldwise as fw

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

SECONDS = 120
OPTIONS = {"models": {"boosting": {"rounds": 5}}, "threads": 2}


def work(model, frame, path):
    model.save(path.with_suffix(".fw"))
    with pytest.raises(fw.InputError, match="no column 'size'"):
        model.predict(frame[["colour"]])
    return (
        model.predict(frame).tolist(),
        fw.load(path.with_suffix(".fw")).predict_frame(path).rows(),
        model.evaluate(path),
        (model.oof.rows(), model.leaderboard.rows()),
        fw.fit(frame, "y", **OPTIONS).summary(),
        fw.audit(path, "y").summary(),
    )


def test_everything_works_in_a_child_forked_after_a_fit(tmp_path):
    size = np.random.default_rng(0).normal(size=100)
    frame = pl.DataFrame({"size": size, "colour": ["red", "blue"] * 50, "y": np.where(size > 0, "big", "small")})
    frame.write_csv(tmp_path / "table.csv")
    arguments = fw.fit(frame, "y", **OPTIONS), frame, tmp_path / "table.csv"
    expected = work(*arguments)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work, arguments).get(SECONDS) == expected


def test_a_child_works_if_only_polars_was_used_before_the_fork():
    script = f"""
import os, signal, polars as pl
frame = pl.read_csv(b"x,y\\n" + b"".join(b"%d.5,%d\\n" % (row, row % 2) for row in range(30))).sort("x")
if not os.fork():
    signal.alarm({SECONDS})
    import foldwise
    print(foldwise.audit(frame, "y").summary()["task"], flush=True)
    os._exit(0)
os.wait()
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "binary\n"
    )
