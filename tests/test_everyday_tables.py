"""Tables of kinds that people meet every day, whose right answers are known."""

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import coverage
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, mean_squared_error

import jaxgp_online as gp
from jaxgp_online._online import limits


def rare_events(count, rng):
    X = rng.normal(size=(count, 8))
    chance = expit(-6 + 1.3 * X[:, 0] + X[:, 1] - 0.7 * X[:, 2])
    return X, rng.random(count) < chance, chance


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_neighbors", ["auto", 0])
@pytest.mark.slow
def test_rare_events_are_predicted_at_their_rate(n_neighbors, seed):
    rng = np.random.default_rng(seed)
    X, y, _ = rare_events(4000, rng)
    model = gp.OnlineGPClassifier(n_neighbors=n_neighbors).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)

    X_new, y_new, chance = rare_events(10_000, rng)
    assert log_loss(y_new, model.predict_proba(X_new)) < 1.1 * log_loss(y_new, chance)


@pytest.mark.parametrize("seed", range(2))
def test_the_chance_of_buying_does_not_rise_again_beyond_the_prices_seen(seed):
    rng = np.random.default_rng(seed)
    prices = rng.uniform(5, 15, (1000, 1))
    model = gp.OnlineGPClassifier().fit(prices, rng.random(1000) < expit(10 - prices[:, 0]))
    seen = np.arange(6.0, 15)
    assert_allclose(model.predict_proba(seen[:, None])[:, 1], expit(10 - seen), atol=0.1)

    at_15, *beyond = model.predict_proba([[15.0], [17], [20], [25]])[:, 1]
    assert at_15 < 0.03
    assert max(beyond) <= at_15
    assert model.predict_proba([[0.0]])[0, 1] > 0.97


@pytest.mark.parametrize("verb", ["fit", "partial_fit"])
def test_three_readings_at_a_new_place_are_believed(verb):
    rng = np.random.default_rng(0)
    X, place = rng.uniform(0, 1, (60, 2)), np.array([[1.5, 1.5]])
    model = getattr(gp.OnlineGPRegressor(), verb)(X, 0.01 * rng.normal(size=60))
    for _ in range(3):
        model.partial_fit(place, [3 + 0.01 * rng.normal()])
    assert model.predict(place)[0] == pytest.approx(3, abs=0.3)
    assert np.abs(model.predict(X)).mean() < 0.1


@pytest.mark.parametrize("verb", ["fit", "partial_fit"])
def test_two_rows_that_share_a_flag_and_agree_are_evidence(verb):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "flag": np.isin(np.arange(300), [90, 210])})
    y = 5 + table["x"] + 100 * table["flag"] + rng.normal(size=300)
    model = getattr(gp.OnlineGPRegressor(), verb)(table, y)
    queries = pd.DataFrame({"x": 0.0, "flag": [False, True]})
    mean, std = model.predict(queries, return_std=True)
    assert mean[0] == pytest.approx(5, abs=0.5)
    assert std[0] < 1.5
    assert mean[1] == pytest.approx(105, abs=10)
    assert abs(mean[1] - 105) < 2 * std[1]


def test_a_table_wider_than_it_is_long_is_predicted_as_well_as_by_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1000))
    y = X @ rng.normal(size=1000) / 1000**0.5 + 0.5 * rng.normal(size=600)
    ridge = RidgeCV(np.logspace(-2, 5, 30)).fit(X[:100], y[:100])
    mean, std = gp.OnlineGPRegressor().fit(X[:100], y[:100]).predict(X[100:], return_std=True)
    to_beat = mean_squared_error(y[100:], ridge.predict(X[100:]))
    assert mean_squared_error(y[100:], mean) < 1.1 * to_beat
    assert coverage(mean, std, y[100:]) >= 0.9


def test_a_stream_of_noise_free_categories_gets_each_ones_value():
    rng = np.random.default_rng(0)
    names, values = np.array([f"kind {number}" for number in range(30)]), rng.uniform(0, 100, 30)
    drawn = rng.integers(30, size=600)
    model = gp.OnlineGPRegressor().partial_fit(pd.DataFrame({"kind": names[drawn]}), values[drawn])
    assert_allclose(model.predict(pd.DataFrame({"kind": names})), values, atol=0.5)


@pytest.mark.parametrize("verb", ["fit", "partial_fit"])
def test_classes_past_the_memory_are_refused_before_the_work(verb, tmp_path, monkeypatch):
    X, labels = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) % 120
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    (tmp_path / "memory.max").write_text(str(psutil.Process().memory_info().rss + 4 * 10**8))
    model = gp.OnlineGPClassifier().fit(X[:20], X[:20, 0] > 0)
    before = model.predict_proba(X[:5])

    fresh = gp.OnlineGPClassifier()
    with pytest.raises(MemoryError, match=r"120 classes, may need .* Lower `reservoir_size`"):
        getattr(fresh, verb)(X, labels)
    assert not hasattr(fresh, "classes_")
    with pytest.raises(MemoryError, match="classes, may need"):
        getattr(model, verb)(X, labels)
    assert_array_equal(model.classes_, [False, True])
    assert_array_equal(model.predict_proba(X[:5]), before)


def test_labels_that_come_in_runs_are_followed():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(500, 2)), np.cumsum(rng.random(500) < 0.04) % 2
    model = gp.OnlineGPClassifier(capacity=30).partial_fit(X[:300], labels[:300])
    predicted = []
    for x, label in zip(X[300:], labels[300:], strict=True):
        predicted.append(model.predict_one(x))
        model.learn_one(x, label)
    repeating_the_last = np.mean(labels[299:-1] == labels[300:])
    assert model.time_ == "rows"
    assert np.mean(predicted == labels[300:]) > repeating_the_last - 0.04


def additive_table(count):
    """Its score is the sum of a curve and of a category's effect, with variances of 2 and 1."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-np.pi, np.pi, (count, 3)), columns=["curve", "idle", "spare"])
    kinds = rng.integers(8, size=count)
    table["kind"] = np.array(list("abcdefgh"))[kinds]
    return table, 2 * np.cos(table["curve"].to_numpy()) + (-1.0) ** kinds, rng


def test_relevance_gives_curves_and_categories_their_shares_of_the_variance():
    table, score, rng = additive_table(600)
    relevance = gp.OnlineGPRegressor().fit(table, score + 0.5 * rng.normal(size=600)).relevance_
    assert list(relevance)[:2] == ["curve", "kind"]
    assert_allclose([relevance["curve"], relevance["kind"]], [2 / 3, 1 / 3], atol=0.1)
    assert relevance["idle"] + relevance["spare"] < 0.02


def test_a_classifiers_relevance_includes_curves_and_categories():
    table, score, rng = additive_table(1000)
    relevance = gp.OnlineGPClassifier().fit(table, rng.random(1000) < expit(score)).relevance_
    assert_allclose([relevance["curve"], relevance["kind"]], [2 / 3, 1 / 3], atol=0.15)
    assert relevance["idle"] + relevance["spare"] < 0.05
