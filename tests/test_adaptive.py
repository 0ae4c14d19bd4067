import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import dense_posterior

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._methods import Layout
from jaxgp_online._tuning.reservoir import Reservoir

GRID = np.linspace(-18, 18, 25)[:, None]


def sinc(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-20, 20, (rows, 1))
    return X, 5 * np.sinc(X[:, 0] / 10) + rng.normal(size=rows)


def method(kind=gp.SOGP, lengthscale=7.0, noise=1.0, **options):
    return kind(gp.kernels.RBF(lengthscale), noise, capacity=20, **options)


def stream(model, X, y):
    return gp.update(gp.init(model, X.shape[1]), X, y)


def error(state):
    return np.abs(gp.predict(state, GRID)[0] - 5 * np.sinc(GRID[:, 0] / 10)).mean()


@pytest.mark.parametrize("lengthscale", [70.0, 1.4])
@pytest.mark.parametrize("kind, most_error", [(gp.SOGP, 0.1), (gp.POG, 0.35)])
@pytest.mark.slow
def test_recovers_from_poor_starting_values(kind, most_error, lengthscale):
    state, _ = stream(gp.Adaptive(method(kind, lengthscale, noise=0.01)), *sinc(2000))
    assert 0.8 <= state.model.noise_variance <= 1.25
    assert 4 <= state.model.kernel.lengthscale <= 12
    assert error(state) <= most_error


def test_the_posterior_is_exact_for_the_current_values_while_the_reservoir_holds_every_row():
    X, y = sinc(1500)
    state, _ = stream(gp.Adaptive(method()), X, y)
    mean, covariance = dense_posterior(state.model.kernel, state.model.noise_variance, X, y, GRID)
    np.testing.assert_allclose(gp.predict(state, GRID), [mean, np.diag(covariance)], atol=1e-4)


def test_rows_that_left_the_reservoir_still_count():
    X, y = sinc(20_000)
    state, _ = stream(gp.Adaptive(method()), X, y)
    plain, _ = stream(state.model.model, X, y)
    (mean, variance), (plain_mean, plain_variance) = (gp.predict(s, GRID) for s in (state, plain))
    np.testing.assert_allclose(mean, plain_mean, atol=2e-3)
    np.testing.assert_allclose(variance, plain_variance, rtol=0.05)


def test_update_equals_the_scan_however_the_stream_is_cut():
    X, y = sinc(700)
    y[[5, 63, 300]] = np.nan
    start = gp.init(gp.Adaptive(method(gp.POG)), 1)
    scanned, info = jax.lax.scan(gp.step, start, (X, y))
    state, means = start, []
    for rows in np.split(np.arange(700), [1, 64, 65, 333]):
        state, part = gp.update(state, X[rows], y[rows])
        means.append(part.mean)
    assert state.num_seen == 697
    np.testing.assert_allclose(np.concatenate(means), info.mean, atol=1e-8)
    np.testing.assert_allclose(gp.predict(state, GRID), gp.predict(scanned, GRID), atol=1e-8)


@pytest.mark.parametrize("every", [25, "admission"])
def test_tunes_when_it_is_told_to(every):
    def step(state, row):
        state, _ = gp.step(state, row)
        newest = (state.dictionary.rows == state.num_seen - 1).any()
        return state, (state.model.noise_variance, newest)

    start = gp.init(gp.Adaptive(method(gp.POG, noise=3.0), learning_rate=0.05, every=every), 1)
    _, (noise, admitted) = jax.lax.scan(step, start, sinc(100))
    changed = np.diff(np.r_[start.model.noise_variance, noise]) != 0
    np.testing.assert_array_equal(changed, admitted if every != 25 else np.arange(1, 101) % 25 == 0)
    assert 0 < changed.sum() < 100


def test_a_failed_step_keeps_the_last_good_values():
    X, y = sinc(300)
    state, _ = stream(gp.Adaptive(method(gp.POG), optimizer=optax.scale(np.nan), every=50), X, y)
    plain, _ = stream(method(gp.POG), X, y)
    assert state.model.noise_variance == plain.model.noise_variance
    np.testing.assert_allclose(gp.predict(state, GRID), gp.predict(plain, GRID), atol=1e-12)


def test_periods_are_held_and_float32_is_kept():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 30, (600, 1))
    y = np.sin(2 * np.pi * X[:, 0] / 3) + 0.1 * rng.normal(size=600)
    model = gp.Adaptive(gp.SOGP(gp.kernels.Periodic(period=3.0), 1.0, capacity=20))
    state, info = gp.update(gp.init(model, 1, np.float32), X, y)
    assert state.model.kernel.period == pytest.approx(3.0, rel=1e-6)
    assert 0.005 < state.model.noise_variance < 0.02
    assert info.mean.dtype == state.model.noise_variance.dtype == np.float32


def test_tracks_a_time_input_with_a_half_life():
    t = 0.05 * np.arange(4000)[:, None]
    y = np.sin(t[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=4000)
    _, info = stream(gp.Adaptive(method(lengthscale=5.0, half_life=200)), t, y)
    assert np.mean((info.mean - y)[-1000:] ** 2) < 2 * 0.1**2


def test_rebase_starts_and_stops_tuning_without_losing_rows():
    X, y = sinc(300)
    tuned, _ = stream(gp.Adaptive(method(gp.POG)), X, y)
    frozen = gp.rebase(tuned, tuned.model.model)
    resumed = gp.rebase(frozen, tuned.model)
    assert (type(frozen.model), type(resumed.model)) == (gp.POG, gp.Adaptive)
    np.testing.assert_allclose(gp.predict(resumed, GRID), gp.predict(tuned, GRID), atol=1e-8)
    assert gp.update(resumed, X, y)[0].model.noise_variance != tuned.model.noise_variance


def test_the_reservoir_is_a_uniform_sample():
    def offer(reservoir, values):
        return reservoir.offer(Rows.of(values[:, None], values), recent=False), None

    values = jnp.arange(20_000.0).reshape(-1, 20)
    kept = jax.lax.scan(offer, Reservoir.empty(1000, Layout(1, (), float)), values)[0].rows
    np.testing.assert_array_equal(kept.targets, kept.numbers)
    counts, _ = np.histogram(kept.numbers, bins=5, range=(0, 20_000))
    assert np.abs(counts - 200).max() < 50


def test_replace_reaches_the_wrapped_model():
    model = gp.Adaptive(method()).replace(noise_variance=0.5, every=10)
    assert (model.noise_variance, model.every, model.capacity) == (pytest.approx(0.5), 10, 20)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"every": "often"}, "admission"),
        ({"every": 0}, "at least 1"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": 0.1, "optimizer": optax.sgd(0.1)}, "not both"),
        ({"optimizer": "adam"}, "optax"),
        ({"fixed": "width"}, "kernel.lengthscale"),
        ({"model": gp.ExactGP(gp.kernels.RBF())}, "SOGP or a POG"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gp.Adaptive(**{"model": method(), **options})
