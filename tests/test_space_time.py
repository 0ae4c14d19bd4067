"""`StateSpaceGP(space=, sites=)`, against dense formulas and finite differences."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_trees_close, condition
from sklearn.gaussian_process import kernels as sk

import jaxgp_online as gp
from jaxgp_online import kernels as k

RNG = np.random.default_rng(0)
SITES, NOISE = RNG.uniform(0, 2, (6, 2)), 0.05
MODEL = gp.StateSpaceGP(
    k.Matern32(2.0, 1.3) + k.Linear(0.02), NOISE, space=k.RBF([1.0, 1.5]), sites=SITES
)
IN_TIME, IN_SPACE = 1.3 * sk.Matern(2.0) + 0.02 * sk.DotProduct(0), sk.RBF([1.0, 1.5])
TIMES = np.sort(RNG.uniform(0, 10, 15))
# Each sensor is absent at a third of the times.
X = np.array([[t, *site] for t in TIMES for site in RNG.permutation(SITES)[:4]])
Y = np.sin(X[:, 0] + X[:, 1]) + 0.2 * RNG.normal(size=60)
AHEAD = np.column_stack([TIMES[-1] + np.arange(6) / 2, np.r_[SITES[:3], SITES[3:] + 0.3]])
AT = np.column_stack([RNG.uniform(-1, 11, 6), AHEAD[:, 1:]])


def gram(*parts):
    rows = np.concatenate(parts)
    return IN_TIME(rows[:, :1]) * IN_SPACE(rows[:, 1:])


def sparse_gram(*parts):
    """Projected onto the sites, with the rest independent from row to row."""
    rows = np.concatenate(parts)
    cross = IN_SPACE(SITES, rows[:, 1:])
    matrix = IN_TIME(rows[:, :1]) * (cross.T @ np.linalg.solve(IN_SPACE(SITES), cross))
    np.fill_diagonal(matrix, gram(rows).diagonal())
    return matrix


def posterior(K, y):
    return condition(K, NOISE, y, np.arange(len(y)), np.arange(len(y), len(K)))


def marginals(K, y):
    mean, covariance = posterior(K, y)
    return mean, covariance.diagonal()


@pytest.mark.parametrize(("shift", "gram"), [(0, gram), (0.2, sparse_gram)], ids=["on", "between"])
def test_the_filter_and_the_smoother_are_the_dense_gp(shift, gram):
    rows = X + shift * (np.arange(60) % 2)[:, None] * [0, 1, -1]
    state, info = gp.update(gp.init(MODEL, 3), rows, Y)
    root = np.linalg.cholesky(gram(rows) + NOISE * np.eye(60))
    assert_allclose(info.mean, Y - root.diagonal() * np.linalg.solve(root, Y), atol=1e-8)
    assert_allclose(info.variance, root.diagonal() ** 2, atol=1e-8)
    assert_trees_close(gp.predict(state, AHEAD), marginals(gram(rows, AHEAD), Y))
    order = RNG.permutation(60)
    assert_trees_close(gp.smooth(MODEL, rows[order], Y[order], AT), marginals(gram(rows, AT), Y))


def test_spoilt_rows_are_skipped_and_the_joint_prediction_is_exact_between_the_sites():
    rows, targets, good = X.copy(), Y.copy(), np.delete(np.arange(60), [0, 9, 30])
    rows[0, 1], rows[9, 0], targets[30] = np.nan, np.inf, np.nan
    state, info = gp.update(gp.init(MODEL, 3), rows, targets)
    assert_array_equal(np.flatnonzero(info.status == gp.Status.ADDED), good)
    expected = posterior(gram(X[good], AHEAD), Y[good])
    assert_trees_close(gp.predict(state, AHEAD, full_cov=True), expected)
    assert_trees_close(gp.smooth(MODEL, rows, targets, AT), marginals(gram(X[good], AT), Y[good]))


@pytest.mark.slow
def test_fifty_close_sites_are_exact_and_long_streams_go_in_blocks():
    sites = RNG.uniform(0, 2, (50, 2))
    rows = np.array([[t, *site] for t in TIMES for site in RNG.permutation(sites)[:40]])
    targets = np.sin(rows[:, 0] + rows[:, 1]) + 0.2 * RNG.normal(size=len(rows))
    model = MODEL.replace(sites=sites)
    state, _ = gp.update(gp.init(model, 3), rows, targets)
    assert_trees_close(gp.predict(state, AHEAD), marginals(gram(rows, AHEAD), targets), 1e-7)
    assert_trees_close(
        gp.smooth(model, rows, targets, AT), marginals(gram(rows, AT), targets), 1e-7
    )


@pytest.mark.slow
def test_steps_under_vmap_and_gradients_agree_with_plain_calls():
    def score(p):
        model = MODEL.replace(space=k.RBF(p[:2]), noise_variance=p[2])
        return jax.lax.scan(gp.step, gp.init(model, 3), (X, Y))[1].log_density.mean()

    p, steps = np.array([1.0, 1.5, NOISE]), 1e-6 * np.eye(3)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(score)))(
        np.r_[[p], p + steps, p - steps]
    )
    assert_allclose(values[0], gp.objectives.exact(MODEL, X, Y))
    assert_allclose(gradients[0], (values[1:4] - values[4:]) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_fit_climbs_the_dense_likelihood_and_leaves_the_sites():
    start = gp.StateSpaceGP(k.Matern12(2.0), NOISE, space=k.RBF([1.0, 1.5]), sites=SITES)
    model, history = gp.fit(start, X, Y, steps=30)
    K = sk.Matern(2.0, nu=0.5)(X[:, :1]) * IN_SPACE(X[:, 1:]) + NOISE * np.eye(60)
    expected = -0.5 * (Y @ np.linalg.solve(K, Y) + np.linalg.slogdet(2 * np.pi * K)[1]) / 60
    assert_allclose(history.objective[0], expected, atol=1e-8)
    assert_array_equal(model.sites, SITES)
    first, second = model.space.lengthscale  # the targets ignore the second coordinate
    assert second > 3 * first


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.replace(sites=None), "come together"),
        (lambda: MODEL.replace(space=None), "come together"),
        (lambda: MODEL.replace(sites=[[0, np.nan]]), "sites must be finite"),
        (lambda: MODEL.replace(sites=np.zeros((700, 2))), "2,100 states.*fewer sites"),
        (lambda: gp.init(MODEL, 2), "a time and then a place, so 3 column"),
        (lambda: gp.init(MODEL.replace(space=k.RBF([1, 1, 1])), 3), "3 values of lengthscale"),
        (lambda: gp.fit(MODEL, X[::-1], Y), "Sort the rows"),
        (lambda: gp.predict(gp.update(gp.init(MODEL, 3), X, Y)[0], X[:1]), "latest time"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
