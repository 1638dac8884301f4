"""A limit on the size of files stands in for a full disk: it too cuts a write short, and then fails the next."""

import io
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.table.writing import write_table

resource = pytest.importorskip("resource")

PREDICT = ("predict", "model.fw", "data.csv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("writes"), np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.random(8_000), "y": rng.random(8_000)})
    table.write_csv(folder / "data.csv")
    fw.fit(table.head(200), "y", models="linear", effort="quick", folds=2, diagnostics=False).save(folder / "model.fw")
    return folder


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def start(arguments, folder, stdout, size=resource.RLIM_INFINITY, setup="pass", **environment):
    script = f"import resource as r; from foldwise.cli import main; {setup}; r.setrlimit(r.RLIMIT_FSIZE, ({size},) * 2)"
    command = [sys.executable, "-B", "-c", f"{script}; main()", *arguments]
    options = {"cwd": folder, "env": os.environ | environment, "stdout": stdout, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **options)


def error_of(process):
    lines = process.communicate()[1].splitlines()
    assert process.returncode == 2 and lines[-1].startswith("Error: ") and "Traceback" not in "".join(lines)
    return lines[-1]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_predictions_that_are_cut_short_are_an_error(folder, tmp_path, unbuffered):
    with (tmp_path / "out").open("wb") as out:
        error = error_of(start(PREDICT, folder, out, 10_000, PYTHONUNBUFFERED=unbuffered))
    assert "standard output: File too large. Free some space" in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments",
    [
        ("--help",),
        ("--version",),
        PREDICT,
        ("evaluate", "model.fw", "data.csv"),
        ("evaluate", "model.fw", "data.csv", "--json"),
        ("explain", "model.fw"),
        ("audit", "data.csv", "--target", "y"),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("buffering", [0, -1])
def test_no_command_succeeds_on_a_full_device(run, folder, monkeypatch, arguments, buffering):
    monkeypatch.chdir(folder)
    with io.TextIOWrapper(Path("/dev/full").open("wb", buffering)) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert "No space left on device" in run(*arguments, code=2).err


def test_a_closed_output_is_an_error(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert "it is closed" in run("--version", code=2).err


def test_a_reader_that_leaves_ends_the_command_quietly(folder):
    with start(PREDICT, folder, subprocess.PIPE) as process:
        assert process.stdout.readline() == "prediction\n"
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_pipe_that_does_not_block_gets_every_line(folder):
    with start(PREDICT, folder, subprocess.PIPE, setup="import os; os.set_blocking(1, False)") as process:
        assert process.communicate()[0].count("\n") == 8_001


@pytest.mark.parametrize("name", ["out.fw", "out.html", "out.sql"])
def test_a_file_that_does_not_fit_leaves_the_old_one(folder, tmp_path, name):
    model, path = fw.load(folder / "model.fw"), tmp_path / name
    write = {".fw": model.save, ".html": model.report, ".sql": model.export}[path.suffix]
    write(path)
    whole = path.read_bytes()
    with pytest.raises(fw.InputError, match="File too large"), room_for(len(whole) - 1):
        write(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_that_does_not_fit_is_an_error_wherever_it_is_cut(tmp_path, name):
    batches = [{"x": pl.Series(part)} for part in np.random.default_rng(0).random((3, 2_000))]
    write_table(batches, path := tmp_path / name)
    whole = path.read_bytes()
    for size in (0, 100, len(whole) // 2, len(whole) - 100, len(whole) - 1):
        with pytest.raises(fw.InputError, match=f"{name}': File too large. Free some space"), room_for(size):
            write_table(batches, path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]


ONE_KERNEL = """
from foldwise.engines import warmup
from foldwise.engines.trees.quantiles import weighted_quantile
import numpy as np
warmup._run = lambda _: weighted_quantile(np.arange(4.0), np.ones(4), 0.5)
pass"""


def test_warmup_fails_unless_its_kernels_can_be_read_back(tmp_path):
    def warm_up(cache, **options):
        environment = {"FOLDWISE_CACHE_DIR": str(tmp_path / cache), "OMP_NUM_THREADS": "1"}
        return start(["warmup"], tmp_path, subprocess.PIPE, setup=f"exec({ONE_KERNEL!r})", **options, **environment)

    (tmp_path / "file").touch()
    assert "Not a directory. Set FOLDWISE_CACHE_DIR" in error_of(warm_up("file/cache"))
    assert "File too large" in error_of(warm_up("cache", size=1_000))
    assert "Every kernel is compiled" in warm_up("cache").communicate()[0]
    next((tmp_path / "cache").iterdir()).chmod(0o777)
    assert "writable by no one else" in error_of(warm_up("cache"))
