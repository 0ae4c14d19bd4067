"""The objectives' values against dense formulas, and their gradients against finite differences."""

import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from oracles import dense_log_likelihood

import jaxgp_online as gp
from jaxgp_online import objectives

# Three inputs with a lengthscale each, so that the kernel's derivative takes its matrix path.
KERNEL = gp.kernels.RBF([1.0, 1.5, 2.0], 1.3)
NOISE, CAPACITY, ROWS = 0.1, 12, 36
MODELS = {
    "sogp": gp.SOGP(KERNEL, NOISE, capacity=CAPACITY),
    "pog": gp.POG(KERNEL, NOISE, capacity=CAPACITY, epsilon=0.6, budget="each"),
}
NAMES = ["prequential", "dictionary", "projected", "exact"]
CASES = [(name, method) for name in NAMES for method in MODELS]
each_case = pytest.mark.parametrize(("name", "method"), CASES)


def rows(count=ROWS):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (count, 3))
    return X, np.sin(X).sum(1) + 0.3 * random.normal(size=count)


def with_gaps(X, y):
    """The rows among non-finite ones, the first included, at the length that is compiled."""
    gappy_X, gappy_y = rows()
    gaps = np.sort(np.r_[0, np.random.default_rng(1).permutation(ROWS - 1)[len(y) :] + 1])
    gappy_X[gaps[::2], 1], gappy_y[gaps[1::4]], gappy_y[gaps[3::4]] = np.nan, np.nan, np.inf
    kept = np.setdiff1d(np.arange(ROWS), gaps)
    gappy_X[kept], gappy_y[kept] = X, y
    return gappy_X, gappy_y


@functools.cache
def differentiated(name):
    return jax.jit(jax.value_and_grad(getattr(objectives, name)))


def stream(model, X, y):
    return gp.update(gp.init(model, 3), X, y)


def gram(A, B):
    return 1.3 * np.exp(-0.5 * (((A[:, None] - B[None]) / [1.0, 1.5, 2.0]) ** 2).sum(-1))


def fitc_log_likelihood(Z, X, y):
    cross = gram(X, Z)
    covariance = cross @ np.linalg.solve(gram(Z, Z), cross.T)
    np.fill_diagonal(covariance, np.diag(gram(X, X)) + NOISE)
    misfit = y @ np.linalg.solve(covariance, y)
    return -0.5 * (misfit + np.linalg.slogdet(2 * np.pi * covariance)[1])


def expected_value(name, model, X, y):
    state, info = stream(model, X, y)
    kept = jax.device_get(state.dictionary)
    Z, targets = kept.inputs[kept.mask], kept.targets[kept.mask]
    if name == "prequential":
        mean, variance = jax.device_get((info.mean, info.variance))
        return -0.5 * np.mean((y - mean) ** 2 / variance + np.log(2 * np.pi * variance))
    if name == "dictionary":
        return dense_log_likelihood(KERNEL, NOISE, Z, targets) / len(Z)
    if name == "projected":
        return fitc_log_likelihood(Z, X, y) / len(y)
    return dense_log_likelihood(KERNEL, NOISE, X, y) / len(y)


def test_the_stream_exercises_every_kind_of_pruning():
    statuses = set(np.asarray(stream(MODELS["sogp"], *rows())[1].status))
    assert {gp.Status.CHEAP_UPDATE, gp.Status.SWAPPED} <= statuses
    growth = set(np.diff(np.asarray(stream(MODELS["pog"], *rows())[1].size)))
    assert {1, 0, -1} <= growth  # rows with no removal, with one and with two


@each_case
def test_value_matches_the_dense_formula(name, method):
    model, (X, y) = MODELS[method], rows()
    value, _ = differentiated(name)(model, X, y)
    np.testing.assert_allclose(value, expected_value(name, model, X, y), atol=1e-7, rtol=0)


@pytest.mark.parametrize("method", MODELS)
def test_prequential_is_the_marginal_likelihood_with_nothing_pruned(method):
    model = MODELS[method].replace(epsilon=0.0) if method == "pog" else MODELS[method]
    X, y = rows(CAPACITY)
    assert stream(model, X, y)[0].size == CAPACITY
    total = CAPACITY * float(differentiated("prequential")(model, *with_gaps(X, y))[0])
    np.testing.assert_allclose(total, dense_log_likelihood(KERNEL, NOISE, X, y), atol=1e-7, rtol=0)


@each_case
def test_gradient_matches_finite_differences(name, method):
    (X, y), (start, rebuild) = rows(), ravel_pytree(MODELS[method])

    def at(values):
        return differentiated(name)(jax.device_get(rebuild(values)), X, y)

    shifts = 1e-6 * np.eye(len(start))
    differences = [(at(start + shift)[0] - at(start - shift)[0]) / 2e-6 for shift in shifts]
    gradient = ravel_pytree(at(start)[1])[0]
    assert np.count_nonzero(gradient) == 5  # all but epsilon
    np.testing.assert_allclose(gradient, differences, atol=1e-7, rtol=1e-6)


@each_case
@pytest.mark.parametrize("distinct", [1, 4])
def test_gradient_is_finite_on_repeated_inputs(name, method, distinct):
    X, y = rows()
    result = differentiated(name)(MODELS[method], X[np.arange(ROWS) % distinct], y)
    assert np.isfinite(ravel_pytree(result)[0]).all()


@each_case
def test_non_finite_rows_change_neither_value_nor_gradient(name, method):
    model, (X, y) = MODELS[method], rows(28)
    value, gradient = differentiated(name)(model, *with_gaps(X, y))
    np.testing.assert_allclose(value, expected_value(name, model, X, y), atol=1e-7, rtol=0)
    trailing = [np.concatenate([part, np.full_like(part[:8], np.nan)]) for part in (X, y)]
    expected = differentiated(name)(model, *trailing)[1]
    np.testing.assert_allclose(*(ravel_pytree(g)[0] for g in (gradient, expected)), equal_nan=False)


@each_case
def test_a_batch_with_no_finite_row_scores_zero(name, method):
    X, y = rows()
    result = differentiated(name)(MODELS[method], X * np.nan, y)
    np.testing.assert_array_equal(ravel_pytree(result)[0], 0)


@pytest.mark.slow
@pytest.mark.parametrize("method", MODELS)
def test_gradient_of_a_long_stream_is_right_and_holds_no_matrix_for_each_row(method):
    """Such a stream is differentiated in blocks, which here break off at bad rows too."""
    count, capacity = 2500, 80
    model, (X, y) = MODELS[method].replace(capacity=capacity), rows(count)
    X[[0, 1000], 1], y[[1001, 1700, -1]] = np.nan, np.inf
    compiled = differentiated("prequential").lower(model, X, y).compile()
    matrices = compiled.memory_analysis().temp_size_in_bytes / (8 * capacity**2)
    assert matrices < 8 * np.sqrt(count)

    start, rebuild = ravel_pytree(model)
    nudge = 1e-7 * np.random.default_rng(0).normal(size=len(start))
    here, up, down = (compiled(rebuild(start + h), X, y) for h in (0, nudge, -nudge))
    slope = ravel_pytree(here[1])[0] @ nudge
    np.testing.assert_allclose(slope, (up[0] - down[0]) / 2, rtol=1e-4)


def test_exact_takes_lists_and_column_targets_and_keeps_float32():
    model, (X, y) = MODELS["sogp"], rows()
    expected = dense_log_likelihood(KERNEL, NOISE, X, y) / ROWS
    np.testing.assert_allclose(objectives.exact(model, X.tolist(), y[:, None]), expected)
    single = objectives.exact(model, X.astype(np.float32), y)
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, expected, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_bad_arguments_are_named(name):
    objective, model, (X, y) = getattr(objectives, name), MODELS["sogp"], rows()
    with pytest.raises(ValueError, match="at least one row"):
        objective(model, X[:0], y[:0])
    with pytest.raises(ValueError, match="one target for each"):
        objective(model, X, y[1:])
    with pytest.raises(TypeError, match=r"state\.model"):
        objective(gp.init(model, 3), X, y)


def test_objectives_refuse_what_they_do_not_suit():
    with pytest.raises(ValueError, match="prequential"):
        objectives.projected(MODELS["sogp"].replace(half_life=50), *rows())
    with pytest.raises(ValueError, match="projected"):
        objectives.exact(MODELS["sogp"], *rows(10_001))
