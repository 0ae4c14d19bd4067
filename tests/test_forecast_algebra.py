"""The forecaster's NumPy algebra against dense formulas, finite differences and the core."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm, t

import jaxgp_online as gp
from jaxgp_online._forecasting import search
from jaxgp_online._forecasting.kalman import Belief, System
from jaxgp_online._forecasting.prior import Prior
from jaxgp_online._forecasting.spread import Tail, Tails

RNG = np.random.default_rng(0)


def dense_case(is_detailed):
    times, z = np.sort(RNG.uniform(0, 200, 300)), RNG.normal(size=300)
    prior = Prior.of(times, (7.0, 21.0), 1).with_cycle(30.0)
    prior = prior._replace(shifts=((90.0, 2.0),), is_detailed=is_detailed)
    prior = prior._replace(vector=RNG.normal(size=prior.beliefs.shape[1]))
    system, features = System.of(prior), prior.features(times, RNG.normal(size=(300, 1)))
    lags = abs(times[:, None] - times)
    grams = [term.gram(features, term.decay(lags)) for term in system.terms]
    return times, z, prior, features, grams, sum(grams) + system.noise * np.eye(300)


@pytest.mark.parametrize("is_detailed", [False, True])
def test_the_filter_and_the_smoother_are_dense_algebra(is_detailed):
    times, z, prior, features, grams, covariance = dense_case(is_detailed)
    system, inverse, valid = System.of(prior), np.linalg.inv(covariance), np.ones(300, bool)
    start = Belief.empty(0.0, prior.size)
    belief, blocks = system.filter(start, times, features, z, valid)
    left_out, steps = system.diagnose(blocks, valid)
    np.testing.assert_allclose(left_out.residual, inverse @ z / inverse.diagonal(), atol=1e-8)
    ramps = np.tri(300)
    moments = ramps.T @ inverse @ ramps
    np.testing.assert_allclose(steps.residual, z @ inverse @ ramps / moments.diagonal(), atol=1e-8)
    np.testing.assert_allclose(system.moments(blocks, ramps), moments, atol=1e-7)
    np.testing.assert_allclose(system.refiltered(blocks, z)[0], belief.mean, atol=1e-10)
    shares = system.smoothed(blocks, features)
    for term, gram in zip(system.terms, grams, strict=True):
        np.testing.assert_allclose(shares[:, term.columns].sum(1), gram @ inverse @ z, atol=1e-8)

    belief = system.filter(start, times[:100], features[:100], z[:100], valid[:100])[0]
    root = system.drawn(belief, times[100:], features[100:], np.eye(200))
    expected = np.linalg.inv(inverse[100:, 100:])
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-8)


@pytest.mark.parametrize("is_detailed", [False, True])
def test_the_evidence_and_its_gradient(is_detailed):
    times, z, prior, features, _, covariance = dense_case(is_detailed)
    sample, (centre, spread) = search.Sample.of(prior, times, z == z), prior.beliefs
    evidence = search.Evidence(prior, sample, features, z)

    def loss(move):
        return evidence.loss(np.exp(centre + spread * prior.vector + move))

    differences = [(loss(d) - loss(-d)) / 2e-5 for d in 1e-5 * np.eye(len(centre))]
    expected = -multivariate_normal(cov=covariance).logpdf(z) - 150 * np.log(2 * np.pi)
    assert loss(0) == pytest.approx(expected)
    np.testing.assert_allclose(evidence.derivatives()[0], differences, atol=1e-4)


def test_a_forecast_with_a_season_is_that_of_a_state_space_gp():
    times, period = np.arange(168.0), 60.0  # whose 30 harmonics leave nothing of a smooth season
    z = np.sin(2 * np.pi * times / period) + 0.1 * RNG.normal(size=168).cumsum()
    prior = Prior.of(times[:150], (period,), 0)
    prior = prior._replace(vector=np.where(np.arange(10) == 2, -30, RNG.normal(size=10) / 3))
    system, features = System.of(prior), prior.features(times, np.zeros((168, 0)))

    centre, spread = prior.beliefs
    _, slope, _, *levels, variance, length, smoothness = np.exp(centre + spread * prior.vector)
    # The forecaster's season has no constant harmonic, which the periodic kernel has.
    constant = variance * np.i0(smoothness**-2) * np.exp(-(smoothness**-2))
    season = gp.kernels.Periodic(lengthscale=smoothness, variance=variance, period=period)
    rough = gp.kernels.Matern12(levels[3], levels[2])
    kernel = (
        gp.kernels.Matern32(levels[1], levels[0])
        + rough
        + season * gp.kernels.Matern12(length)
        + gp.kernels.Linear(slope * (3.5 / 150) ** 2, origin=75.0)
        + gp.kernels.Constant()
    )
    extra = system.terms[1]._replace(columns=slice(prior.size, None), rate=1 / length)
    extra = extra._replace(variances=np.array([constant]))
    fixed = system.terms[-1]._replace(columns=slice(prior.size - 3, prior.size))
    rates, variances = np.r_[system.rates, extra.rate], np.r_[system.variances, constant]
    system = System(system.noise, [*system.terms[:-1], fixed, extra], rates, variances)
    features = np.c_[features, np.ones(168)]
    rows = times[:150], features[:150], z[:150], np.ones(150, bool)
    belief = system.filter(Belief.empty(0.0, prior.size + 1), *rows)[0]

    state = gp.init(gp.StateSpaceGP(kernel, system.noise, harmonics=16), 1)
    expected = gp.predict(gp.update(state, times[:150], z[:150])[0], times[150:], noise=True)
    actual = system.predict(belief, times[150:], features[150:])
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("degrees", [2.5, 4, 30])
def test_tails_are_students(degrees):
    levels = np.array([0.01, 0.1, 0.5, 0.8, 0.975])
    actual = Tails(Tail(degrees), Tail(degrees)).at(norm.ppf(levels))
    np.testing.assert_allclose(actual, t.ppf(levels, degrees), rtol=0.03)
