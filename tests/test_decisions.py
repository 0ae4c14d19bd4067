"""`acquisitions` and `suggest`, against numerical integration, refitting and grids."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CAPACITY, MODELS, NOISE, dense_posterior, stream, surface, updated
from scipy import integrate, stats

import jaxgp_online as gp
from jaxgp_online.acquisitions import (
    log_expected_improvement,
    upper_confidence_bound,
    variance_reduction,
)

X, y = stream(CAPACITY)
X_TEST, KEY = stream(8, seed=1)[0], jax.random.key(0)
BOUNDS = np.array([[-3.0, 3], [-2, 3]])
GRID = np.stack(np.meshgrid(*(np.linspace(*side, 150) for side in BOUNDS)), -1).reshape(-1, 2)
KERNEL = MODELS["sogp"].kernel
SLOW = pytest.mark.slow


@functools.cache
def learnt(name="sogp"):
    """With a full dictionary, and nothing pruned."""
    return updated(MODELS[name], X, y)[0]


def moments(inputs, added=X[:0]):
    """Those of the dense GP, with `added` inputs observed at their means."""
    believed = dense_posterior(KERNEL, NOISE, X, y, added)[0] if len(added) else []
    mean, covariance = dense_posterior(KERNEL, NOISE, np.r_[X, added], np.r_[y, believed], inputs)
    return mean, covariance.diagonal()


@pytest.mark.parametrize("best", [None, -2.0, 1.5, 4.0, 300.0])
def test_log_expected_improvement_is_the_integral_however_far_the_tail(best):
    def by_quadrature(mean, variance):
        z = ((moments(X)[0].max() if best is None else best) - mean) / variance**0.5
        peak, width = max(z, 0), 1 / max(z, 1)

        def gain(u):  # with the density at its peak taken out, and the scale of its decay
            return (u * width) * np.exp(-0.5 * ((z + u * width) ** 2 - peak**2)) * width

        area = integrate.quad(gain, 0, 60 - min(z, 0), points=[1 - min(z, 0)])[0]
        return np.log(variance**0.5 * area) + stats.norm.logpdf(peak)

    expected = list(map(by_quadrature, *moments(X_TEST)))
    assert_allclose(log_expected_improvement(learnt(), X_TEST, best=best), expected, rtol=1e-6)


def test_the_upper_bound_and_the_variance_reduction_are_those_of_refitting():
    (mean, variance), at = moments(X_TEST), X_TEST[:5] + 0.2
    bound = upper_confidence_bound(learnt(), X_TEST, deviations=3)
    assert_allclose(bound, mean + 3 * variance**0.5, atol=1e-7)
    own = [(moments(x)[1] - moments(x, x)[1]).mean() for x in X_TEST[:, None]]
    assert_allclose(variance_reduction(learnt(), X_TEST), own, atol=1e-7)
    elsewhere = [(moments(at)[1] - moments(at, x)[1]).mean() for x in X_TEST[:, None]]
    assert_allclose(variance_reduction(learnt(), X_TEST, at=at), elsewhere, atol=1e-7)


@SLOW
def test_gradients_match_finite_differences_and_are_finite_at_a_kept_point():
    def total(inputs):
        scores = (getattr(gp.acquisitions, name) for name in gp.acquisitions.__all__)
        return sum(score(learnt(), inputs) for score in scores)

    inputs = np.r_[X_TEST[:7], X[:1]]
    expected = [(total(inputs + h) - total(inputs - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(jax.jit(jax.grad(lambda a: total(a).sum()))(inputs).T, expected, rtol=1e-4)


def test_a_suggestion_beats_a_fine_grid_and_keeps_to_its_bounds():
    for seed in range(3):
        pick = np.asarray(gp.suggest(learnt(), jax.random.key(seed), BOUNDS))
        assert pick.shape == (1, 2)
        assert ((BOUNDS[:, 0] <= pick) & (pick <= BOUNDS[:, 1])).all()
        scores = log_expected_improvement(learnt(), np.r_[pick, GRID])
        assert scores.argmax() == 0
    pick = np.asarray(gp.suggest(learnt(), KEY, [[0.3, 0.3], [-2, 3]]))
    line = np.column_stack([np.full(600, 0.3), np.linspace(-2, 3, 600)])
    assert pick[0, 0] == 0.3
    assert log_expected_improvement(learnt(), np.r_[pick, line]).argmax() == 0


@pytest.mark.parametrize(
    "name", ["sogp", pytest.param("pog", marks=SLOW), pytest.param("exact", marks=SLOW)]
)
def test_each_pick_of_a_batch_is_the_best_given_those_before_even_at_capacity(name):
    bound = functools.partial(upper_confidence_bound, deviations=4.0)
    picks = np.asarray(gp.suggest(learnt(name), KEY, BOUNDS, bound, count=4))
    for index, pick in enumerate(picks):
        mean, variance = moments(np.r_[[pick], GRID[::37]], picks[:index])
        scores = mean + 4 * variance**0.5
        assert scores[0] > scores.max() - 1e-6


@SLOW
@pytest.mark.parametrize(
    "name", ["sogp-published", "sogp-half-life", "pog-epsilon", "pog-half-life"]
)
def test_a_batch_keeps_apart_whatever_the_method_prunes(name):
    state, _ = updated(MODELS[name], *stream())
    picks = np.asarray(gp.suggest(state, KEY, 2 * BOUNDS, variance_reduction, count=5))
    assert (np.linalg.norm(picks[:, None] - picks, axis=-1) + np.eye(5) > 0.5).all()


def loop(key):
    """From no rows at all, with more evaluations than the dictionary holds."""

    def step(state, key):
        x = gp.suggest(state, key, [[-1, 3], [-2, 2]])[0]
        value = jnp.sin(x[0]) * jnp.cos(x[1])
        return gp.step(state, (x, value))[0], x

    start = gp.init(gp.SOGP(gp.kernels.RBF(1.5), 1e-4, capacity=12), 2)
    return jax.lax.scan(step, start, jax.random.split(key, 20))[1]


@SLOW
def test_whole_loops_run_in_one_scan_under_vmap():
    visited = np.asarray(jax.jit(jax.vmap(loop))(jax.random.split(KEY, 3)))
    assert all(surface(inputs).max() > 0.999 for inputs in visited)
    assert len(np.unique(visited[:, 0, 0])) == 3


@SLOW
def test_a_draw_serves_as_an_acquisition_and_derivatives_pass_a_suggestion_by():
    draw = gp.sample(learnt(), KEY)
    pick = gp.suggest(learnt(), KEY, BOUNDS, lambda state, X: draw(X))
    assert draw(np.r_[pick, GRID[::7]]).argmax() == 0

    def shifted(targets):
        return gp.suggest(updated(MODELS["sogp"], X, targets)[0], KEY, BOUNDS).sum() + targets[0]

    assert_array_equal(jax.jit(jax.grad(shifted))(y), np.eye(len(y))[0])
    with pytest.raises(ValueError, match="no finite score"):
        gp.suggest(learnt(), KEY, BOUNDS, lambda state, X: jnp.log(X[:, 0] - 9))


def two_outputs():
    return gp.init(MODELS["sogp"], 2, num_outputs=2)


def series():
    return gp.init(gp.StateSpaceGP(gp.kernels.Matern32(2.0), 0.1), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.suggest(learnt(), KEY, [-1, 1]), r"bounds must have shape \(2, 2\)"),
        (lambda: gp.suggest(learnt(), KEY, [[0, 1], [2, 1]]), "input 1 has"),
        (lambda: gp.suggest(learnt(), KEY, [[0, np.inf], [0, 1]]), "finite bounds"),
        (lambda: gp.suggest(learnt(), BOUNDS, KEY), "key must be a JAX key"),
        (lambda: gp.suggest(learnt(), KEY, BOUNDS, "ei"), "must be a function"),
        (lambda: gp.suggest(learnt(), KEY, BOUNDS, lambda state, X: X), "one score for each row"),
        (lambda: gp.suggest(learnt(), KEY, BOUNDS, count=0), "count must be at least 1"),
        (lambda: gp.suggest(series(), KEY, [0, 1]), "Score your candidates"),
        (lambda: log_expected_improvement(series(), [1.0]), "Pass `best=`"),
        (lambda: upper_confidence_bound(two_outputs(), X), "ranks one output"),
        (lambda: variance_reduction(learnt(), X, at=X[:0]), "at least one row"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
