"""`StateSpaceGP` and `smooth`, against ExactGP, dense formulas and finite differences."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxgp_online as gp
from jaxgp_online import kernels as k

rng = np.random.default_rng(0)
T = np.sort(rng.uniform(-10, 40, 500))
T[100:103] = T[100]
Y = np.sin(T) + 0.05 * T + 0.3 * rng.normal(size=500)
WEIGHTS = rng.uniform(0.5, 2, 500)
AT = rng.uniform(-15, 45, 40)
AHEAD = np.array([41.0, T[-1], 60.0, 40.5])
KERNELS = {
    "exact": (
        k.Matern52(3.0, 0.5) * k.Matern12(20.0)
        + k.Linear(0.01, origin=2.0) * k.Matern32(9.0)
        + k.Constant(0.7),
        1e-8,
    ),
    "periodic": (k.Periodic(0.6, 1.3, 6.3) * k.Matern12(30.0), 1e-5),
}
SIMPLE = gp.StateSpaceGP(k.Matern32(2.0), 0.1)


def gram(kernel, a, b):
    return np.asarray(jax.jit(k.Kernel.gram)(kernel, a[:, None], b[:, None]))


def dense(model, t, y, at, weights=1.0):
    noise = np.diag(model.noise_variance / np.broadcast_to(weights, t.shape))
    whole = gram(model.kernel, *[np.r_[t, at]] * 2)
    own, cross, prior = (
        whole[: len(t), : len(t)],
        whole[: len(t), len(t) :],
        whole[len(t) :, len(t) :],
    )
    gain = np.linalg.solve(own + noise, cross)
    return gain.T @ y, prior - cross.T @ gain


def close(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", KERNELS)
def test_the_filter_and_the_smoother_are_the_exact_gp(name):
    kernel, tolerance = KERNELS[name]
    model = gp.StateSpaceGP(kernel, 0.1)
    state, info = gp.update(gp.init(model, 1), T, Y, WEIGHTS)
    root = np.linalg.cholesky(gram(kernel, T, T) + np.diag(0.1 / WEIGHTS))
    close(info.mean, Y - root.diagonal() * np.linalg.solve(root, Y), tolerance)
    close(info.variance, root.diagonal() ** 2, tolerance)
    mean, covariance = dense(model, T, Y, np.r_[AHEAD, AT], WEIGHTS)
    ahead = gp.predict(state, AHEAD, full_cov=True)
    close(ahead[0], mean[:4], tolerance)
    close(ahead[1], covariance[:4, :4], tolerance)
    order = rng.permutation(500)
    smoothed = gp.smooth(model, T[order], Y[order], AT, weights=WEIGHTS[order])
    close(smoothed, (mean[4:], covariance.diagonal()[4:]), tolerance)


def test_it_is_exactgp_with_a_mean_and_a_likelihood():
    options = {"mean": gp.means.Linear([0.01], -0.2), "likelihood": gp.likelihoods.Bernoulli()}
    t, labels = T[:60], 1.0 * (Y[:60] > 0)
    model = gp.StateSpaceGP(k.Matern32(2.0), **options)
    info = gp.update(gp.init(model, 1), t, labels)[1]
    exact = gp.init(gp.ExactGP(model.kernel, capacity=60, **options), 1)
    exact, expected = jax.lax.scan(gp.step, exact, (t, labels))
    close(info[:3], expected[:3])
    close(gp.smooth(model, t, labels), gp.predict(exact, t))


def test_step_scans_to_what_update_gives_and_outputs_share_a_state():
    targets = np.column_stack([Y, -2 * Y])
    state, info = jax.lax.scan(gp.step, gp.init(SIMPLE, 1, num_outputs=2), (T, targets))
    single, expected = gp.update(gp.init(SIMPLE, 1), T, Y)
    close(info.mean, np.outer(expected.mean, [1, -2]))
    close(gp.predict(state, AHEAD)[0][:, 0], dense(SIMPLE, T, Y, AHEAD)[0])
    assert state.num_seen == single.num_seen == 500


def test_bad_rows_are_flagged_and_change_nothing():
    t = np.array([1.0, 2, 1.5, 9, np.nan, 8, 7, 3])
    y = np.array([0.5, 0.2, 9, np.nan, 1, 1, 1e300, 0.1])
    with pytest.warns(UserWarning, match="from row 2 on, go back in time"):
        state, info = gp.update(gp.init(SIMPLE, 1), t, y, np.array([1, 1, 1, 1, 1, 0, 1, 1]))
    names = "ADDED ADDED OUT_OF_ORDER NON_FINITE NON_FINITE ZERO_WEIGHT NON_FINITE ADDED"
    assert info.status.tolist() == [gp.Status[name] for name in names.split()]
    good = [0, 1, 7]
    close(info.mean[3], dense(SIMPLE, t[:2], y[:2], t[3:4])[0][0])
    close(gp.predict(state, AHEAD / 10)[0], dense(SIMPLE, t[good], y[good], AHEAD / 10)[0])
    with pytest.raises(ValueError, match=r"latest time, 3\.0.*smooth"):
        gp.predict(state, [2.0])
    assert np.isnan(jax.jit(gp.predict)(state, jnp.array([2.0]))).all()


def test_gradients_match_finite_differences():
    def loss(p):
        kernel = k.Matern52(p[0], p[1]) + k.Periodic(p[2], 1.0, p[3])
        model = gp.StateSpaceGP(kernel, p[4], harmonics=3)
        return gp.objectives.exact(model, T[90:140], Y[90:140])

    both, p = jax.jit(jax.value_and_grad(loss)), np.array([2.0, 0.5, 1.2, 6.0, 0.1])
    differences = [(both(p + d)[0] - both(p - d)[0]) / 2e-6 for d in 1e-6 * np.eye(5)]
    close(both(p)[1], differences, 1e-7)


def test_fit_finds_the_hyperparameters_and_a_long_stream_has_the_same_likelihood():
    noise = np.random.default_rng(1).normal(size=(2, 60_000))
    y = lfilter([(1 - np.exp(-0.2)) ** 0.5], [1, -np.exp(-0.1)], noise[0]) + 0.5 * noise[1]
    t = np.arange(60_000.0)
    model, _ = gp.fit(gp.StateSpaceGP(k.Matern12(2.0), 1.0), t[:1000], y[:1000], steps=60)
    assert 6 < model.kernel.lengthscale < 16 and 0.2 < model.noise_variance < 0.3
    y[5::7] = np.nan
    info = gp.update(gp.init(SIMPLE, 1), t, y)[1]
    close(gp.objectives.prequential(SIMPLE, t, y), info.log_density.sum() / np.isfinite(y).sum())


def test_a_state_is_saved_and_pickled(tmp_path):
    state = gp.update(gp.init(SIMPLE, 1), T, Y)[0]
    gp.save(tmp_path / "s.gp", state)
    for copy in gp.load(tmp_path / "s.gp"), pickle.loads(pickle.dumps(state)):
        close(gp.predict(copy, AHEAD), gp.predict(state, AHEAD), 0)


def test_what_it_cannot_do_is_refused():
    state = gp.init(SIMPLE, 1)
    for call, message in [
        (lambda: gp.StateSpaceGP(k.Matern12() + k.RBF()), "RBF has no exact state-space form"),
        (lambda: gp.StateSpaceGP(k.Periodic(1e-3)), "limit is 2,048"),
        (lambda: gp.init(SIMPLE, 2), "one input"),
        (lambda: gp.fit(SIMPLE, T[::-1], Y), "Sort the rows"),
        (lambda: gp.merge([state, state]), "cannot be merged"),
        (lambda: gp.rebase(state, SIMPLE.replace(noise_variance=1.0)), "keeps no rows"),
        (lambda: gp.absorb(state, T, Y), "use `update`"),
        (lambda: gp.sample(state, jax.random.key(0)), "full_cov"),
        (lambda: gp.objectives.projected(SIMPLE, T, Y), "default one is exact"),
        (lambda: gp.smooth(gp.SOGP(k.RBF()), T, Y), "takes a StateSpaceGP"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.slow
def test_ten_million_rows_in_float32_stay_finite_and_calibrated():
    rows, span = 10**7, 3**0.5 / 300
    noise = np.random.default_rng(2).standard_normal((2, rows), np.float32)
    pole = [1, -np.exp(-span)]  # two such filters in turn are a Matern32, at steps this short
    f = lfilter([2 * span**1.5], pole, lfilter([1], pole, noise[0].astype(float)))
    y = (f + 0.5 + 0.03 * noise[1]).astype(np.float32)
    model = gp.StateSpaceGP(k.Matern32(300.0) + k.Constant(), 0.03**2)
    state, info = gp.update(gp.init(model, 1, np.float32), np.arange(rows, dtype=np.float32), y)
    scores = (y - np.asarray(info.mean)) ** 2 / np.asarray(info.variance)
    assert state.num_seen == rows and np.isfinite(scores).all()
    assert np.abs(scores.reshape(10, -1).mean(axis=1, dtype=float) - 1).max() < 0.02
