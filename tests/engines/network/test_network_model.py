import pickle
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pytest

from foldwise.engines.network import training
from foldwise.engines.network.settings import NetworkSettings, plan
from foldwise.engines.network.training import fit_many

BRIEF = NetworkSettings(work=0.02, members=2)


def fit(features, y, weight, classes, settings, seed, threads):
    return fit_many(features, y, weight, classes, [settings], seed, threads)[0]


def table(rows, columns=4, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, columns))
    features[:, 1], features[:, 2] = features[:, 1] > 0, features[:, 2].round()
    return features, np.sin(2 * features[:, 0]) + features[:, 1] * features[:, 2]


def naive_scores(member, features):
    inputs = [
        np.interp(features[:, column], knots, curve)
        for one in member.embeddings
        for column, knots, curves in zip(one.columns, one.knots, one.curves, strict=True)
        for curve in curves.T
    ]
    sums = np.column_stack(inputs) @ member.weights[0] + member.biases[0]
    for weights, biases in zip(member.weights[1:], member.biases[1:], strict=True):
        sums = (sums * np.clip(0.5 + member.sharpness * sums, 0, 1)) @ weights + biases
    return sums


@pytest.fixture(scope="module")
def network():
    return fit(*table(200), None, 0, BRIEF, 0, 1)


@pytest.mark.parametrize(("columns", "width", "classes"), [(4, 5, 0), (4, 80, 3), (120, 64, 17)])
def test_predictions_follow_the_documented_formula(columns, width, classes):
    features, y = table(150, columns)
    y = y.argsort().argsort() * classes // 150 if classes else y
    fitted = fit(features, y, None, classes, replace(BRIEF, width=width), 0, 1)
    queries = np.vstack([features, 3 * table(131, columns, seed=1)[0]])
    scores = np.array([naive_scores(member, queries) for member in fitted.members])
    if classes:
        expected = (np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True)).mean(axis=0)
    else:
        expected = np.clip(fitted.centre + fitted.spread * scores.mean(axis=0)[:, 0], y.min(), y.max())
    np.testing.assert_allclose(fitted.predict(queries), expected, atol=1e-4)


def test_a_row_is_predicted_alike_in_any_batch(network):
    queries = table(40_000)[0]
    whole = network.predict(queries, 3)
    for count in (0, 1, 3, 5, 128, 129):
        np.testing.assert_array_equal(network.predict(queries[7 : 7 + count]), whole[7 : 7 + count])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network)).predict(queries[-9:]), whole[-9:])


@pytest.mark.parametrize("classes", [0, 2])
def test_networks_fitted_together_equal_separate_fits(classes):
    features, y = table(100)
    y = (y > 0).astype(int) if classes else y
    settings = [BRIEF, replace(BRIEF, knots=5, members=1), replace(BRIEF, depth=1, members=3)]
    for one, together in zip(settings, fit_many(features, y, None, classes, settings, 4, 2), strict=True):
        alone = fit(features, y, None, classes, one, 4, 1)
        np.testing.assert_array_equal(together.predict(features), alone.predict(features))


def test_curves_do_not_jump_at_repeated_knots(network):
    embedding = network.members[0].embeddings[0]
    repeats = np.diff(embedding.knots) == 0
    assert repeats.any()
    assert not np.diff(embedding.curves, axis=1)[repeats].any()


@pytest.mark.parametrize("unit", [2.0**-900, 2.0**1000])
def test_units_do_not_matter(network, unit):
    features, y = table(200)
    scaled = fit(features * unit, y * unit, None, 0, BRIEF, 0, 1)
    np.testing.assert_array_equal(scaled.predict(features * unit) / unit, network.predict(features))


def test_one_wild_cell_does_little_harm():
    features, y = table(1000)
    features[0, 0], features[1, 1], features[2, 2] = 1e300, 1e6, -1e9
    queries, expected = table(500, seed=1)
    predicted = fit(features, y, None, 0, NetworkSettings(work=0.2), 0, 1).predict(queries)
    assert np.std(predicted - expected) < 0.15 * expected.std()


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("classes", [0, 1, 3])
def test_tables_with_nothing_to_learn(rows, classes):
    predicted = fit(np.ones((rows, 2)), np.zeros(rows, int), None, classes, BRIEF, 0, 1).predict(np.eye(2))
    assert (predicted.argmax(axis=1) if classes else predicted).tolist() == [0, 0]
    assert not classes or (predicted > 0).all()


def test_damaged_records_are_refused(network):
    member = network.members[0]
    embedding = member.embeddings[0]
    damage = [
        (embedding, {"knots": embedding.knots[:, ::-1]}),
        (embedding, {"knots": embedding.knots[:, :1], "curves": embedding.curves[:, :1]}),
        (embedding, {"curves": embedding.curves[1:]}),
        (embedding, {"curves": embedding.curves * np.nan}),
        (member, {"embeddings": member.embeddings[:1]}),
        (member, {"weights": member.weights[::-1]}),
        (member, {"weights": (), "biases": ()}),
        (member, {"biases": tuple(one * np.nan for one in member.biases)}),
        (network, {"members": ()}),
        (
            network,
            {
                "members": (
                    replace(member, embeddings=(replace(embedding, columns=-embedding.columns), member.embeddings[1])),
                )
            },
        ),
        (network, {"columns": 3}),
        (network, {"classes": 2}),
        (network, {"spread": np.nan}),
    ]
    for record, fields in damage:
        with pytest.raises(ValueError, match="wrong"):
            replace(record, **fields)
    with pytest.raises(ValueError, match="4 columns"):
        network.predict(np.ones((1, 3)))


def test_work_buys_steps_on_long_tables_and_members_on_short_ones():
    long, longer, short, more = (
        plan(NetworkSettings(work=work), rows, 80, 20, 2) for rows in (10**6, 500) for work in (1, 3)
    )
    assert (long.members, longer.members) == (1, 1)
    assert longer.steps == pytest.approx(3 * long.steps, abs=3)
    assert more.steps == short.steps
    assert more.members > short.members


def test_a_long_fit_can_be_stopped(monkeypatch):
    def stop():
        raise CancelledError

    monkeypatch.setattr(training, "checkpoint", stop)
    with pytest.raises(CancelledError):
        fit(*table(200), None, 0, NetworkSettings(work=1000), 0, 1)
