import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import (
    CAPACITY,
    MODELS,
    NOISE,
    assert_trees_close,
    dense_posterior,
    gram,
    kept_rows,
    stream,
    textbook_sogp,
    updated,
)

import jaxgp_online as gp

X, y = stream()
X_TEST, _ = stream(20, seed=1)
GRID = np.stack(np.meshgrid(*2 * [np.linspace(-3, 3, 6)]), -1).reshape(-1, 2)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("sogp")])
def test_it_follows_the_textbook_recursions(name):
    model = MODELS[name].replace(kernel=gp.kernels.RBF(0.5))  # which the textbook form survives
    state, info = updated(model, X, y)
    kept, mean, covariance = textbook_sogp(model, X, y, X_TEST)

    assert gp.Status.SWAPPED in np.asarray(info.status)
    assert kept_rows(state) == kept
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), (mean, covariance), 1e-6)


@pytest.mark.parametrize(
    ("name", "passed_over"),
    [("sogp", gp.Status.CHEAP_UPDATE), ("sogp-no-cheap-updates", gp.Status.DROPPED)],
)
def test_status_says_what_became_of_each_row(name, passed_over):
    state = gp.init(MODELS[name], 2)
    for row in range(120):
        before, (state, info) = state, gp.update(state, X[row : row + 1], y[row : row + 1])
        admitted = gp.Status.ADDED if state.size > before.size else gp.Status.SWAPPED
        status = np.asarray(info.status)[0]
        moved = not np.array_equal(gp.predict(state, X_TEST), gp.predict(before, X_TEST))
        assert status == (admitted if row in kept_rows(state) else passed_over)
        assert moved == (status != gp.Status.DROPPED)


def test_cautious_admission_swaps_less_than_the_published_rule():
    cautious, published = (
        np.sum(np.asarray(updated(MODELS[name], *stream(2000))[1].status) == gp.Status.SWAPPED)
        for name in ("sogp", "sogp-published")
    )
    assert 0 < cautious < published / 2


def test_novelty_tol_is_a_share_of_the_prior_variance():
    model = MODELS["sogp-published"].replace(kernel=gp.kernels.RBF(1.0, 100.0), novelty_tol=0.5)
    gaps = np.sqrt(-np.log([0.51, 0.49]))  # one point leaves 1 - exp(-gap^2) unexplained
    _, info = updated(model, np.array([[0, 0], [gaps[0], 0], [gaps[1], 0]]), np.ones(3))
    assert_array_equal(info.status, [gp.Status.ADDED, gp.Status.CHEAP_UPDATE, gp.Status.ADDED])


def test_a_fixed_dictionary_gives_the_projected_process():
    model = MODELS["sogp-published"].replace(novelty_tol=1.0)
    state, info = gp.update(gp.init(model, dictionary=GRID), X, y)
    K = gram(model.kernel, GRID, X_TEST, X)
    basis, test, cross = K[:36, :36], K[36:56, :36], K[56:, :36]
    spread = np.linalg.inv(basis + cross.T @ cross / NOISE)
    covariance = K[36:56, 36:56] + test @ (spread - np.linalg.inv(basis)) @ test.T

    assert_array_equal(info.status, gp.Status.CHEAP_UPDATE)
    expected = test @ spread @ cross.T @ y / NOISE, covariance
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected, 1e-7)


def test_a_given_dictionary_starts_at_the_prior_and_can_grow():
    model = MODELS["sogp"]
    start = gp.init(model, dictionary=GRID)
    inputs, _, rows, mask = jax.device_get(start.dictionary)
    assert (start.size, start.num_seen) == (36, 0)
    assert_array_equal(inputs[mask], GRID)
    assert_array_equal(rows, -1)
    assert_trees_close(gp.predict(start, X_TEST), (np.zeros(20), np.ones(20)))

    state, _ = gp.update(start, X[:14], y[:14])
    assert state.size == CAPACITY
    expected = dense_posterior(model.kernel, NOISE, X[:14], y[:14], X_TEST)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected, 1e-7)


def test_a_given_dictionary_may_repeat_points():
    model, repeated = MODELS["sogp"], np.tile(X[:18], (2, 1))
    state, _ = gp.update(gp.init(model, dictionary=repeated), X[:25], y[:25])
    expected = dense_posterior(model.kernel, NOISE, X[:25], y[:25], X_TEST)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected, 1e-6)


@pytest.mark.slow
def test_update_is_the_scan_with_the_long_blocks_of_a_large_dictionary():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-3, 3, (1500, 3))
    targets = np.sin(2 * inputs).prod(axis=1) + 0.1 * rng.normal(size=1500)
    start = gp.init(gp.SOGP(gp.kernels.RBF(0.8), 0.01, capacity=300), 3)
    (_, info), (_, expected) = (
        gp.update(start, inputs, targets),
        jax.lax.scan(gp.step, start, (inputs, targets)),
    )
    assert np.sum(info.status == gp.Status.SWAPPED) > 20
    assert np.sum(info.status == gp.Status.CHEAP_UPDATE) > 500
    assert_trees_close(info, expected)


def test_a_dictionary_seeds_another_state_without_its_padding():
    state, _ = updated(MODELS["sogp"], GRID[:5], y[:5])
    seeded = gp.init(state.model, dictionary=state.dictionary)
    assert seeded.size == 5
    assert_array_equal(seeded.dictionary.inputs[:5], GRID[:5])
