"""Streams on which rounding or forgetting builds up in the textbook forms."""

import jax
import numpy as np
import pytest
from oracles import MODELS, NOISE, dense_posterior, kept_rows, smse, stream, surface, updated

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("optimised")

X_TEST, _ = stream(500, seed=1)
# (lengthscales, variance, noise variance), from `fit` with `objectives.exact` on the first 1,000
# rows, standardised on the stream.
FITTED = {
    "powerplant": ([1.95, 1.5, 5.05, 10.7], 0.936, 0.0637),
    "naval": (
        [5.4, 0.859, 20.1, 30, 4.77, 1.3e4, 1.3e4, 22.1, 2, 5.52, 7400, 2, 1.91, 6e5, 1.2e6, 4e4],
        9660,
        1.03e-6,
    ),
}


def sogp_error(hyperparameters, X, y, X_test, y_test):
    """SMSE at capacity 200. Constant columns change nothing, and let streams share a program."""
    lengthscale, variance, noise = hyperparameters
    extra = 16 - X.shape[1]
    kernel = gp.kernels.RBF([*lengthscale, *extra * [1]], variance)
    X, X_test = (np.pad(inputs, ((0, 0), (0, extra))) for inputs in (X, X_test))
    state, info = updated(gp.SOGP(kernel, noise, capacity=200), X, y)
    mean, variance = jax.device_get(gp.predict(state, X_test))

    assert gp.Status.NON_FINITE not in np.asarray(info.status)
    assert variance.min() >= 0
    return smse(mean, y_test)


def standardised(train, test):
    deviation = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1)
    return [(part - train.mean(axis=0)) / deviation for part in (train, test)]


@pytest.mark.parametrize(("name", "most"), [("powerplant", 0.06), ("naval", 1e-4)])
def test_sogp_survives_ill_conditioned_real_data(dataset, name, most):
    X, y, X_test, y_test = dataset(name)
    (X, X_test), (y, y_test) = standardised(X, X_test), standardised(y, y_test)
    assert sogp_error(FITTED[name], X, y, X_test, y_test) <= most


def test_sogp_survives_a_sorted_sine():
    x = np.linspace(0, 60, 6000)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=len(x))
    assert sogp_error(([1.0], 1.0, 0.01), x[:, None], y, x[:, None], np.sin(x)) <= 0.001


def early_and_late(model, rows, dtype=None):
    """The SMSE after 10,000 rows and after all of them, and the last state."""
    X, y = stream(rows)
    early, _ = updated(model, X[:10_000], y[:10_000], dtype)
    late, info = gp.update(early, X[10_000:], y[10_000:])

    assert late.num_seen == rows
    assert all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves((late, info)))
    assert np.asarray(gp.predict(late, X_TEST)[1]).min() >= 0
    return *(smse(gp.predict(state, X_TEST)[0], surface(X_TEST)) for state in (early, late)), late


@pytest.mark.parametrize("lengthscale", [1.5, 0.5], ids=["ample capacity", "too small a capacity"])
@pytest.mark.slow
def test_sogp_does_not_decay_over_a_million_rows(lengthscale):
    model = MODELS["sogp"].replace(kernel=gp.kernels.RBF(lengthscale))
    early, late, _ = early_and_late(model, 1_000_000)
    assert late <= 1.1 * early < 0.1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_late_swaps_do_not_spoil_an_undersized_dictionary(seed):
    X, y = stream(100_000, seed)
    state, errors = gp.init(MODELS["sogp"].replace(kernel=gp.kernels.RBF(0.75)), 2), []
    for rows in np.split(np.arange(len(y)), [1000, 3000, 10_000, 20_000, 40_000, 70_000]):
        state, _ = gp.update(state, X[rows], y[rows])
        errors.append(smse(gp.predict(state, X_TEST)[0], surface(X_TEST)))
    assert (errors < 1.05 * np.minimum.accumulate(errors)).all()


def test_a_settled_dictionary_still_moves_to_a_new_region():
    X, y = stream(30_000)
    model = MODELS["sogp"].replace(kernel=gp.kernels.RBF(1.5))
    state, _ = updated(model, X + np.where(np.arange(len(X)) < 25_000, 0, 8)[:, None], y)
    assert smse(gp.predict(state, X_TEST + 8)[0], surface(X_TEST)) < 0.2


@pytest.mark.slow
def test_pog_is_still_exact_on_its_dictionary_after_a_million_rows():
    *_, state = early_and_late(MODELS["pog"], 1_000_000)
    X, y = (part[kept_rows(state)] for part in stream(1_000_000))
    mean, _ = dense_posterior(MODELS["pog"].kernel, NOISE, X, y, X_TEST)
    np.testing.assert_allclose(gp.predict(state, X_TEST)[0], mean, atol=1e-7)


@pytest.mark.parametrize(("name", "most"), [("sogp", (0.002, 0.0005)), ("pog", (0.2, 0.2))])
@pytest.mark.slow
def test_float32_holds_for_a_million_well_scaled_rows(name, most):
    model = MODELS[name].replace(kernel=gp.kernels.RBF(1.5))
    early, late, _ = early_and_late(model, 1_000_000, np.float32)
    # Rounding decides SOGP's early swaps: over seeds, its first error runs from 0.0005 to 0.0018.
    assert early < most[0] and late < most[1]
