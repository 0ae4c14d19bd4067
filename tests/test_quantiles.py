"""Quantiles, intervals, anomaly scores and draws, against the distributions that made the rows."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import SCALE, SHIFT, X_TEST, Y_TEST, X, fitted, regressor, rows, truth, y
from scipy import stats

import jaxgp_online as gp

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
INPUTS, NEW = rows(3000, seed=2)[0], rows(10_000, seed=3)[0]
LAWS = {
    "normal": lambda X: stats.norm(truth(X), 0.1),
    "lognormal": lambda X: stats.lognorm(0.8, scale=np.exp(truth(X) - 3)),
    "heavy tails": lambda X: stats.t(4, truth(X), 0.1),
    "uneven": lambda X: stats.norm(3 + 0 * X[:, 0], np.where(X[:, 1] > 0, 1, 0.1)),
    "counts": lambda X: stats.poisson(np.exp(truth(X) - 2.5)),
    "shares": lambda X: stats.beta(truth(X) - 1.5, 1),
}


@functools.cache
def learnt(name):
    return regressor().fit(INPUTS, LAWS[name](INPUTS).rvs(random_state=0))


def pinball(quantiles, targets):
    errors = targets[:, None] - quantiles
    return np.mean(np.maximum(LEVELS * errors, (LEVELS - 1) * errors))


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.slow
def test_quantiles_are_nearly_as_good_as_the_true_ones(name):
    law = LAWS[name](NEW)
    quantiles, targets = learnt(name).predict_quantiles(NEW, LEVELS), law.rvs(random_state=1)
    assert pinball(quantiles, targets) < 1.06 * pinball(law.ppf(LEVELS[:, None]).T, targets)
    if name != "counts":
        own = LAWS[name](INPUTS)  # whose draws miss the levels a little themselves
        expected = np.quantile(own.cdf(own.rvs(random_state=0)), LEVELS)
        assert_allclose(law.cdf(quantiles.T).mean(axis=1), expected, atol=0.03)


@pytest.mark.parametrize("name", LAWS)
def test_quantiles_never_cross_and_keep_to_what_is_possible(name):
    levels = [1e-9, 1e-3, *np.linspace(0.01, 0.99, 40), 0.999, 1 - 1e-9]
    quantiles = learnt(name).predict_quantiles(NEW[:1000], levels)
    assert np.isfinite(quantiles).all() and (np.diff(quantiles) >= 0).all()
    assert_allclose(learnt(name).predict_quantiles(NEW[:3], levels), quantiles[:3], rtol=1e-6)
    low, high = LAWS[name](NEW[:1]).support()
    assert low <= quantiles.min() and quantiles.max() <= high
    assert (quantiles % 1).any() == (name != "counts")


def test_a_mass_at_zero_is_predicted_as_zero():
    rng = np.random.default_rng(0)
    model = regressor().fit(INPUTS, (rng.random(3000) < 0.1) * rng.exponential(truth(INPUTS)))
    quantiles = model.predict_quantiles(NEW, [0.01, 0.5, 0.75, 0.97])
    assert not quantiles[:, :3].any()
    assert_allclose(np.mean(0.1 * np.exp(-quantiles[:, 3] / truth(NEW))), 0.03, atol=0.012)


def test_a_trend_may_carry_a_target_that_was_always_positive_below_zero():
    model = regressor().fit(X, 10 + (X[:, 0] - SHIFT[0]) / SCALE[0] + (y - truth(X)))
    low, high = model.predict_interval([SHIFT - [100, 0] * SCALE])
    assert low < -90 < high


def test_the_interval_holds_in_the_quiet_half_and_in_the_loud():
    law, (low, high) = LAWS["uneven"](NEW), learnt("uneven").predict_interval(NEW, 0.9)
    for half in (NEW[:, 1] > 0, NEW[:, 1] < 0):
        assert 0.86 < np.mean((law.cdf(high) - law.cdf(low))[half]) < 0.94


def test_with_few_rows_it_is_the_gaussian():
    model = regressor().fit(X[:5], y[:5])
    mean, std = model.predict(X_TEST, return_std=True)
    assert_allclose((model.predict_quantiles(X_TEST, 0.9)[:, 0] - mean) / std, 1.28, atol=0.1)


@pytest.mark.slow
def test_coverage_comes_back_after_the_noise_triples():
    inputs, targets = rows(2000, seed=4)
    targets[1000:] += 2 * (targets - truth(inputs))[1000:]
    model, inside = regressor().partial_fit(inputs[:1200], targets[:1200]), []
    for some in np.split(np.arange(1200, 2000), 20):
        low, high = model.predict_interval(inputs[some], 0.9)
        inside.append((low < targets[some]) & (targets[some] < high))
        model.partial_fit(inputs[some], targets[some])
    assert 0.85 < np.mean(inside) < 0.95


@pytest.mark.parametrize("name", ["normal", "lognormal", "heavy tails", "uneven"])
def test_anomaly_scores_are_as_rare_as_they_say_and_go_on_rising(name):
    scores = learnt(name).anomaly_score(NEW, LAWS[name](NEW).rvs(random_state=1))
    assert 0.005 < np.mean(scores > 2) < 0.018 and np.mean(scores > 3) < 0.004
    far = learnt(name).anomaly_score(NEW[[0] * 6], 10.0 ** np.arange(2, 8))
    assert far[0] > 3 and np.isfinite(far).all() and (np.diff(far) > 0).all()


def test_a_score_is_the_tail_beyond_its_quantile():
    model = learnt("lognormal")
    for level in (0.1, 0.6, 0.9999):
        scores = model.anomaly_score(NEW[:50], model.predict_quantiles(NEW[:50], level)[:, 0])
        assert_allclose(scores, -np.log10(2 * min(level, 1 - level)), atol=1e-6)


def test_one_row_is_scored_as_a_batch_is_also_through_river():
    model = fitted()
    scores = model.anomaly_score(X_TEST[:3], [Y_TEST[0], 9, np.nan])
    assert model.score_one(X_TEST[0], Y_TEST[0]) == pytest.approx(scores[0])
    assert model.as_river().score_one(dict(enumerate(X_TEST[1])), 9) == pytest.approx(scores[1])
    assert np.isnan(scores[2]) and regressor().score_one([1, 2], 3) == 0


def test_draws_follow_the_quantiles():
    model = learnt("lognormal")
    draws, quantiles = model.sample_y(NEW[:4], 20_000), model.predict_quantiles(NEW[:4], LEVELS)
    under, up_to = (
        np.mean(test(draws[:, None], quantiles[..., None]), 2) for test in (np.less, np.less_equal)
    )
    assert (under < LEVELS + 0.015).all() and (up_to > LEVELS - 0.015).all()


@pytest.mark.parametrize("shared", [False, True])
def test_several_targets_add_a_last_axis(shared):
    model = regressor(shared=shared).fit(X, np.column_stack([y, -10 * y]))
    quantiles, (low, high) = model.predict_quantiles(X_TEST, LEVELS), model.predict_interval(X_TEST)
    assert quantiles.shape == (400, 5, 2) and low.shape == high.shape == (400, 2)
    assert_allclose(quantiles[:, ::-1, 1], -10 * quantiles[..., 0], atol=0.3)
    assert model.anomaly_score(X_TEST, np.column_stack([Y_TEST, 0 * Y_TEST]))[:, 1].min() > 5


def test_a_saved_model_gives_the_same_quantiles_also_within_a_block(tmp_path):
    gp.save(tmp_path / "model", model := fitted().partial_fit(X_TEST[:20], Y_TEST[:20]))
    for twin in (gp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(*(each.predict_quantiles(X_TEST, LEVELS) for each in (twin, model)))


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, [0.5, -0.1]])
def test_a_level_outside_0_and_1_is_named(level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted().predict_quantiles(X_TEST, level)


@pytest.mark.parametrize("groups", [1, 2])
def test_intervals_hold_where_the_inputs_take_few_values(groups):
    rng = np.random.default_rng(0)
    inputs = rng.integers(groups, size=(3000, 1))
    targets = 3 * inputs[:, 0] + rng.normal(size=3000)
    low, high = regressor().fit(inputs[:1500], targets[:1500]).predict_interval(inputs[1500:])
    assert 0.92 < np.mean((low < targets[1500:]) & (targets[1500:] < high)) < 0.98


def test_rare_large_targets_leave_the_lower_quantiles_where_they_are():
    rng = np.random.default_rng(0)
    model = regressor().fit(INPUTS, 500 * (rng.random(3000) < 0.03) + rng.normal(size=3000))
    shares = 0.97 * stats.norm.cdf(model.predict_quantiles(NEW, LEVELS[:4]))
    assert_allclose(shares.mean(axis=0), LEVELS[:4], atol=0.03)
    assert shares[:, 2].std() < 0.1
