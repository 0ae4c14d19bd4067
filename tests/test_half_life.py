import numpy as np
import pytest
from oracles import (
    MODELS,
    NOISE,
    assert_trees_close,
    condition,
    gram,
    kept_rows,
    stream,
    surface,
    updated,
)

import jaxgp_online as gp

both_methods = pytest.mark.parametrize("name", ["sogp-half-life", "pog-half-life"])
X_TEST, _ = stream(20, seed=1)


def squared_errors(model, X, y):
    return (np.asarray(updated(model, X, y)[1].mean) - y) ** 2


@pytest.mark.parametrize("method", [gp.SOGP, gp.POG])
@pytest.mark.slow
def test_it_keeps_learning_when_the_input_is_time(method):
    t = 0.05 * np.arange(20_000)
    y = np.sin(t) + 0.1 * np.random.default_rng(0).normal(size=len(t))
    model = method(gp.kernels.RBF(), 0.01, capacity=100, half_life=200)
    assert squared_errors(model, t[:, None], y)[-2000:].mean() <= 2 * 0.01


@both_methods
def test_it_recovers_from_a_flip_of_sign_within_eight_half_lives(name):
    X, y = stream(10_000)
    y[5000:] *= -1
    errors = squared_errors(MODELS[name].replace(kernel=gp.kernels.RBF(1.5)), X, y)
    before = errors[4000:5000].mean()

    assert before < 0.2 * np.var(surface(X))
    assert errors[5000:5020].mean() > 5 * before
    assert errors[6600:6800].mean() <= 2 * before


@both_methods
def test_an_abandoned_region_returns_to_the_prior_and_gives_up_its_points(name):
    X, y = stream(4000)
    state, _ = updated(MODELS[name], X[:500], y[:500])
    assert np.median(gp.predict(state, X_TEST)[1]) < 0.5

    state, _ = gp.update(state, X[500:] + 100, y[500:])
    assert_trees_close(gp.predict(state, X_TEST), (np.zeros(20), np.ones(20)), 0.01)
    assert min(kept_rows(state)) >= 500


def test_pog_is_the_exact_gp_of_a_kernel_that_decays_with_the_rows_between():
    model, (X, y) = MODELS["pog-half-life"], stream()
    state, _ = updated(model, X, y)
    rows = np.minimum(np.arange(len(y) + 20), len(y))
    K = gram(model.kernel, X, X_TEST) * 0.5 ** (abs(rows[:, None] - rows) / (2 * model.half_life))
    expected = condition(K, NOISE, y, kept_rows(state), len(y) + np.arange(20))
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected)


@pytest.mark.parametrize("name", ["sogp", "pog"])
def test_a_very_long_half_life_forgets_nothing(name):
    fading, _ = updated(MODELS[f"{name}-half-life"].replace(half_life=1e18), *stream())
    plain, _ = updated(MODELS[name], *stream())
    assert_trees_close(gp.predict(fading, X_TEST), gp.predict(plain, X_TEST))


@both_methods
def test_a_half_life_far_below_one_row_leaves_the_prior(name):
    state, info = updated(MODELS[name].replace(half_life=1e-3), *stream())
    assert gp.Status.NON_FINITE not in np.asarray(info.status)
    assert_trees_close(gp.predict(state, X_TEST), (np.zeros(20), np.ones(20)))


def drifting(count=600):
    """A wave whose phase takes a random walk."""
    rng = np.random.default_rng(0)
    X, phase = rng.uniform(-3, 3, (count, 1)), np.cumsum(0.05 * rng.normal(size=count))
    return X, np.sin(X[:, 0] + phase) + 0.1 * rng.normal(size=count)


@pytest.mark.parametrize("method", [gp.SOGP, gp.POG])
@pytest.mark.slow
def test_a_trained_half_life_is_within_two_percent_of_the_best_on_a_grid(method):
    model, rows = method(gp.kernels.RBF(1.5), 0.01, capacity=12, half_life=1.0), drifting()
    grid = np.geomspace(10, 10_000, 25)
    best = max(gp.objectives.prequential(model.replace(half_life=h), *rows) for h in grid)
    for start in grid[[0, -1]]:
        options = {"fixed": ("kernel", "noise_variance"), "train_half_life": True, "steps": 50}
        trained, history = gp.fit(model.replace(half_life=start), *rows, **options)
        assert history.model.half_life[0] == pytest.approx(start)
        assert history.objective[0] < best - 0.1  # so there is something to learn
        assert gp.objectives.prequential(trained, *rows) > best - 0.02 * abs(best)


def test_a_half_life_to_train_needs_a_start():
    with pytest.raises(ValueError, match="give the model a half_life"):
        gp.fit(MODELS["sogp"], *stream(), train_half_life=True)
