"""`fit` and `predict` on a table in pieces, with a sample far smaller than the table."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from typer.testing import CliRunner

import foldwise
from foldwise import InputError
from foldwise.cli.commands import app
from foldwise.cluster import cluster_for
from foldwise.models.trees.nodes import LEAF

ROWS = 12_000
FAST = {"models": {"boosting": {"rounds": 15, "max_leaves": 8, "learning_rate": 0.3}}, "folds": 2, "diagnostics": False}


def make(rows=ROWS):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, rows))
    y = x[0] + x[1] * (x[2] > 0) + random.normal(size=rows) / 2 > 0
    return pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "y": y})


def write(table, folder, files=3):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(table.iter_slices(-(-len(table) // files))):
        part.write_parquet(folder / f"part.{number * 5}.parquet")
    table.clear().write_parquet(folder / "part.1.parquet")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture
def small_sample(client, monkeypatch):
    monkeypatch.setattr("foldwise.cluster.sampling.SAMPLE_ROWS", 2_000)


@pytest.fixture
def divided(client, small_sample, tmp_path, monkeypatch):
    """Gives a function that fits a table, and gives the summary with the training and the test rows."""
    from foldwise.cluster.division import HELD_OUT, TRAINING
    from foldwise.pipeline.sharded import ShardedTable
    from foldwise.table.sources import read_table

    made, original = [], ShardedTable.of
    monkeypatch.setattr(ShardedTable, "of", lambda *arguments: made.append(original(*arguments)) or made[-1])

    def fit(table, **options):
        model = foldwise.fit(write(table, tmp_path / "table"), "y", scheduler=client, **FAST | options)
        sides = [
            next(made[-1].reader.rows([(np.arange(len(table)), read_table(table))], (side,))).rows
            for side in (TRAINING, HELD_OUT)
        ]
        assert model.summary()["rows"] == {"train": len(sides[0]), "test": len(sides[1])}
        return model, table[sides[0]], table[sides[1]]

    return fit


def test_all_rows_are_trained_on_or_tested(divided):
    table = make().with_columns(w=1.0 + (pl.col("a") > 0))
    model, training, test = divided(table, weight="w")
    summary = model.summary()
    assert len(training) + len(test) == ROWS and len(test) / ROWS == pytest.approx(0.2, abs=0.02)
    assert summary["test"] == pytest.approx(model.evaluate(test)) and summary["test"]["roc_auc"] > 0.9
    assert summary["findings"][0]["kind"] == "sample"
    assert summary["test_baseline"]["accuracy"] == pytest.approx(np.average(test["y"], weights=test["w"]))
    trees = model.fitted.blend.members[0].predictor.trees
    first = trees.nodes[: trees.roots[1]]
    assert first["threshold"][first["test"] == LEAF].sum() == len(training)
    assert model.oof["truth"].equals(table["y"].gather(model.oof["row"]), check_names=False)


def test_the_model_does_not_depend_on_the_pieces(client, small_sample, tmp_path):
    frames = pytest.importorskip("dask.dataframe")
    table, files = make(), []
    for data in (write(table, tmp_path / "table"), frames.from_pandas(table.to_pandas(), npartitions=5)):
        foldwise.fit(data, "y", scheduler=client, **FAST).save(tmp_path / "model.fw")
        files.append((tmp_path / "model.fw").read_bytes())
    assert files[0] == files[1]


@pytest.mark.parametrize("options", [{}, {"group": "customer_id"}], ids=str)
@pytest.mark.parametrize(
    "spelled", [pl.col("customer_id"), "c" + pl.col("customer_id").cast(pl.String)], ids=["1", "c1"]
)
def test_groups_that_a_sample_of_rows_would_hide_stay_together(divided, options, spelled):
    table = make().with_columns(customer_id=np.random.default_rng(1).permutation(ROWS) // 3)
    model, training, test = divided(table.with_columns(customer_id=spelled), **options)
    assert model.summary()["split"]["column"] == "customer_id"
    assert len(training) + len(test) == ROWS and not set(training["customer_id"]) & set(test["customer_id"])


def test_a_quantity_whose_lowest_values_look_like_codes_is_no_group(divided):
    random = np.random.default_rng(1)
    units = random.integers(ROWS // 3, size=ROWS)
    values, trait = (10_000 + random.lognormal(11, 1, ROWS // 3)).astype(int), random.normal(size=ROWS // 3)
    table = make().with_columns(factor=values[units], trait=trait[units])
    assert (
        divided(table)[0].summary()["split"]["kind"]
        == foldwise.audit(table, "y").summary()["split"]["kind"]
        == "random"
    )


def test_repeated_rows_stay_together_unless_they_repeat_by_chance(divided):
    _, training, test = divided(pl.concat([make(ROWS // 2)] * 2))
    assert not set(training["a"]) & set(test["a"])
    _, training, test = divided(make().with_columns(pl.col("a", "b", "c").sign()))
    assert len(test) / ROWS == pytest.approx(0.2, abs=0.02) and len(test.drop("y").unique()) == 8


@pytest.mark.parametrize("group", [None, "shop"])
def test_time_goes_forward_and_the_shipped_model_has_all_rows(divided, group):
    moments = [datetime(2020, 1, 1) + timedelta(hours=hour) for hour in range(ROWS)]
    table = make().with_columns(date=pl.Series(moments), shop=np.random.default_rng(1).integers(900, size=ROWS))
    model, training, test = divided(table, time="date", group=group, drop=() if group else "shop")
    assert training["date"].max() < test["date"].min() and model.summary()["refit"] == "all"
    assert not set(training["shop"]) & set(test["shop"]) if group else len(training) + len(test) == ROWS


def test_ctrl_c_in_the_retraining_keeps_the_tested_model(divided, monkeypatch):
    from foldwise.pipeline import sharded

    tested, boost, calls = divided(make())[0], sharded.boost_sharded, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return boost(*arguments)

    monkeypatch.setattr(sharded, "boost_sharded", interrupted)
    summary = divided(make(), refit="all")[0].summary()
    assert (len(calls), summary["refit"], summary["test"]) == (2, "train", tested.summary()["test"])
    assert [finding["kind"] for finding in summary["findings"][:3]] == ["interrupted", "no_refit", "sample"]


def test_the_labels_of_sampled_rows_do_not_reach_their_own_statistics(divided):
    """Most levels have one row in the sample, whose label their statistic would give away."""
    words = np.random.default_rng(1).integers(26, size=(3_000, 6)) + ord("a")
    levels = np.array(["".join(map(chr, word)) for word in words])
    table = make().with_columns(kind=levels[np.random.default_rng(2).integers(3_000, size=ROWS)])
    grid = {"boosting": {"rounds": 40, "max_leaves": 16, "learning_rate": 0.2}}
    model, _, test = divided(table, models=grid, split="random")
    without = divided(table, models=grid, split="random", drop="kind")[0]
    assert model.evaluate(test)["log_loss"] < 1.03 * without.evaluate(test)["log_loss"]


def test_rare_classes_and_unlabelled_files(divided):
    label = pl.when(pl.int_range(ROWS) == 77).then(2).when(pl.int_range(ROWS) < 8_000).then(pl.col("y").cast(pl.Int32))
    model, training, test = divided(make().with_columns(y=label))
    assert model.classes.tolist() == [0, 1, 2] and len(training) + len(test) == 8_000


def test_by_default_boosting_finds_its_rounds_on_the_sample(divided):
    table = make().with_columns(y=pl.col("a") + np.random.default_rng(1).normal(size=ROWS))
    model = divided(table, models=None, effort="quick", metric="mae", diagnostics=True)[0]
    summary = model.summary()
    assert [member["family"] for member in summary["members"]] == ["boosting"] and summary["test"]["r2"] > 0.45
    assert model.fitted.blend.members[0].predictor.rounds > summary["leaderboard"][0]["settings"]["rounds"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["linear"]}, "Only boosting can learn from all 12,000 rows"),
        ({"models": RandomForestClassifier()}, "RandomForestClassifier cannot"),
        ({"time_limit": 60}, "cannot take time_limit"),
        ({"weight": np.ones(ROWS)}, "are columns. Name them"),
        ({"drop": "z"}, "no column 'z'"),
    ],
)
def test_refusals(client, small_sample, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        foldwise.fit(write(make(), tmp_path), "y", scheduler=client, **options)


def test_files_that_differ_or_change_are_refused(client, tmp_path):
    from foldwise.cluster.pieces import Pieces, Reader
    from foldwise.table.options import Expected, Reading

    reader, table = Reader(Reading(), Expected(), "y"), make(90)
    with cluster_for(client, 1) as cluster:
        pieces = Pieces(cluster, write(table, tmp_path), reader)
        table[:30].reverse().write_parquet(tmp_path / "part.0.parquet")
        with pytest.raises(InputError, match="changed between two readings"):
            pieces.gather(list)
        with pytest.raises(InputError, match="no column 'z'"):
            Pieces(cluster, tmp_path, replace(reader, target="z"))
        table.drop("b").write_parquet(tmp_path / "part.0.parquet")
        with pytest.raises(InputError, match="has the column 'b'"):
            Pieces(cluster, tmp_path, reader)


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_the_commands_give_the_same_on_a_cluster(client, tmp_path):
    folder, model = write(make(600), tmp_path / "table"), tmp_path / "model.fw"
    fit = ("fit", folder, "--target", "y", "--models", "linear", "--folds", 2, "--json", "--out", model)
    on_cluster = ("--scheduler", client.scheduler.address)
    assert run(*fit, *on_cluster).stdout == run(*fit).stdout
    make(5).with_columns(a=pl.lit(None, pl.Float64)).write_parquet(folder / "part.99.parquet")
    predicted = run("predict", model, folder, "--carry", "b", *on_cluster)
    assert predicted.stdout == run("predict", model, folder, "--carry", "b").stdout
    assert "part.99.parquet: Column 'a' is missing in 5 of 5 rows" in predicted.stderr


def test_without_a_scheduler_a_folder_is_a_table(tmp_path):
    table, options = make(300), {"models": "linear", "folds": 2, "diagnostics": False}
    folder = write(table, tmp_path / "odd [name]")
    assert foldwise.fit(folder, "y", **options).summary() == foldwise.fit(table, "y", **options).summary()


@pytest.mark.parametrize(
    ("name", "message"), [("year=2020/part.parquet", "subfolder"), ("more.pq", "left out"), ("a.csv", "no .parquet")]
)
def test_no_folder_is_read_in_part(tmp_path, name, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    make(30).write_parquet(tmp_path / name)
    with pytest.raises(InputError, match=message):
        foldwise.audit(tmp_path, "y")
