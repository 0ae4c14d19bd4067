"""Each idea of the estimators' learning, alone and against a dense formula or brute force."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._history.schedule import Schedule, rows_to_block_end
from jaxgp_online._history.scoring import Errors, calibration_of, lead
from jaxgp_online._history.table import Table
from jaxgp_online._history.tracker import rows_since_jump
from jaxgp_online._online.model import growth
from jaxgp_online._online.model.dictionary import Dictionary
from jaxgp_online._online.model.features import Features
from jaxgp_online._online.model.index import Index
from jaxgp_online._online.model.inputs import Inputs
from jaxgp_online._online.model.local import Detail, Local
from jaxgp_online._online.model.metric import Metric
from jaxgp_online._online.model.model import Model
from jaxgp_online._online.model.neighbours import Neighbours
from jaxgp_online._online.model.posterior import Posterior
from jaxgp_online._online.tuning.candidate import Candidate
from jaxgp_online._online.tuning.detail import Residuals, detail_loss
from jaxgp_online._online.tuning.exact import Sample, exact_loss
from jaxgp_online._online.tuning.families import GivenKernel, MetricRBF
from jaxgp_online._online.tuning.hyperparameters import Hyperparameters
from jaxgp_online._online.tuning.sparse import TRACE_WEIGHT, sparse_slopes

RNG = np.random.default_rng(0)
ROWS = Rows.of(RNG.normal(size=(40, 2)), RNG.normal(size=(40, 2)), RNG.uniform(0.5, 2, 40))
TIMES = RNG.uniform(-1, 0.2, 40).round(2)  # in no order, and some are equal
SERIES = RNG.integers(3, size=40)
BLOCKS = ROWS.inputs, RNG.normal(size=(40, 3))
FAMILIES = {
    "default": lambda: MetricRBF(np.array([0.3, 0]), np.array([1.0, 2]), mixed=4),
    "given": lambda: GivenKernel(gp.kernels.Matern32([1.0, 2.0]), 2.0),
}
TEMPORAL_PARTS = {
    "no time": {},
    "one series": {"shared": 7, "timescales": 3},
    "three series": {"shared": 7, "own": 7, "timescales": 3},
}
NOISE = 0.1
POINTS = np.array([[-1.0, -1], [-1, 1], [0, 0], [1, -1], [1, 1]])
DETAIL = Detail(Metric(0, np.array([1.0, 1, 0])), np.array([0.3, 0.5, 0.9]), 12)
DETAIL_KERNEL = (
    0.3 * kernels.Matern(1, nu=0.5)
    + 0.5 * kernels.Matern(3**0.5, nu=1.5)
    + 0.9 * kernels.RBF(2**0.5)
)


def differences(function, at, step=1e-6):
    units = np.eye(at.size).reshape(-1, *at.shape)
    slopes = [
        (function(at + step * unit) - function(at - step * unit)) / 2 / step for unit in units
    ]
    return np.reshape(slopes, at.shape)


def inputs_of(X, times=0.0, series=0.0):
    inputs = Inputs(np.pad(X, ((0, 0), (0, 4))), X.shape[1])
    inputs.times[:] = times
    inputs.series[:] = series
    return inputs


def moved(hypers, move):
    return hypers._replace(logs=hypers.logs.moved(move))


def hypers_for(family, half_life=None, **sizes):
    """Away from the prior's centre, and with further parts of these `sizes`."""
    start = Hyperparameters.centred(family, half_life=half_life)
    start = start.with_logs(**{name: np.full(size, -1.5) for name, size in sizes.items()})
    return moved(start, 0.2 * np.random.default_rng(1).normal(size=len(start.logs.flat)))


def gram(hypers, A, B):
    """From the kernel that a user would get, and not from the search's own."""
    metric, kernel, factor = hypers.family.build(hypers.logs.kernel)
    A, B = (each if metric is None else metric.apply(each) for each in (A, B))
    return factor * np.asarray(kernel.gram(A, B))


def temporal_gram(hypers):
    """The seven shapes from their textbook formulas, shared and within each series."""
    logs, first, second = hypers.logs, TIMES[:, None], TIMES
    if not len(logs.shared):
        return 0.0
    rough, smooth, drift = np.exp(logs.timescales)
    kernel = gram(hypers, ROWS.inputs, ROWS.inputs)
    likeness = kernel / kernel[0, 0] if hypers.family.has_metric else 1.0
    shapes = [
        np.ones((40, 40)),
        first * second,
        kernels.Matern(3**0.5 / 3, nu=1.5)(first),
        np.minimum(abs(first), abs(second)) * (first * second > 0),
        kernels.Matern(rough, nu=0.5)(first),
        kernels.Matern(3**0.5 * smooth, nu=1.5)(first),
        kernels.Matern(drift, nu=0.5)(first) * likeness,
    ]
    total = np.tensordot(np.exp(logs.shared), shapes, 1)
    if len(logs.own):
        total += (SERIES[:, None] == SERIES) * np.tensordot(np.exp(logs.own), shapes, 1)
    return total


def log_density(covariance):
    return multivariate_normal(cov=covariance).logpdf(ROWS.targets.T).sum()


@pytest.mark.parametrize("half_life", [None, 30])
@pytest.mark.parametrize("sizes", TEMPORAL_PARTS.values(), ids=TEMPORAL_PARTS)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_exact_loss_is_the_dense_likelihood_with_its_gradient(family, sizes, half_life):
    hypers, X = hypers_for(family(), half_life, blocks=2, **sizes), ROWS.inputs
    ages = np.abs(ROWS.numbers[:, None] - ROWS.numbers)

    def dense(move):
        at = moved(hypers, move)
        fade = 0.5 ** (ages / at.half_life / 2) if half_life else 1.0
        additive = np.tensordot(np.exp(at.logs.blocks), [block @ block.T for block in BLOCKS], 1)
        covariance = (gram(at, X, X) + additive) * fade + temporal_gram(at)
        return -log_density(covariance + np.diag(at.noise / ROWS.weights)) - 40 * np.log(2 * np.pi)

    sample = Sample(ROWS, BLOCKS, inputs_of(X, TIMES, SERIES) if sizes else None)
    value, slope = exact_loss(hypers, sample)
    still = 0 * slope.flat
    assert_allclose(value, dense(still), rtol=1e-7)
    assert_allclose(slope.flat, differences(dense, still), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["one series", "three series"])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_model_gets_the_covariance_in_time_that_the_search_climbed(family, name):
    hypers = hypers_for(family(), **TEMPORAL_PARTS[name])
    temporal = hypers.temporal(np.zeros(0))
    covariance = temporal.gram(np, inputs_of(ROWS.inputs, TIMES, SERIES))
    assert_allclose(covariance, temporal_gram(hypers), atol=1e-10)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_sparse_gradient_is_that_of_the_dense_bound(family):
    hypers, X, points = hypers_for(family()), ROWS.inputs, ROWS.inputs[:5] + 0.1
    lines = 0.5 * X

    def dense(move, Z):
        at = moved(hypers, move)
        cross, noise = gram(at, Z, X), at.noise / ROWS.weights
        Q = cross.T @ np.linalg.solve(gram(at, Z, Z), cross)
        trace = np.sum((gram(at, X, X) - Q).diagonal() / noise) * TRACE_WEIGHT
        return (trace - log_density(Q + lines @ lines.T + np.diag(noise))) / 80

    slopes = sparse_slopes(hypers, points, ROWS, lines, 1.0)
    still = 0 * hypers.logs.flat
    by_logs = differences(lambda move: dense(move, points), still)
    assert_allclose(np.r_[slopes.kernel, slopes.noise], by_logs, atol=1e-6)
    assert_allclose(slopes.points, differences(lambda Z: dense(still, Z), points), atol=1e-6)


def some_residuals():
    """Four queries with eight neighbours each, of which one is absent."""
    rng = np.random.default_rng(1)
    precisions = rng.uniform(0.5, 2, (4, 9))
    precisions[0, -1] = 0
    points, values, roots = (rng.normal(size=(4, 9, width)) for width in (3, 2, 2))
    return Residuals(points, values, precisions, 0.1 * roots @ roots.mT)


def test_the_detail_loss_is_on_the_errors_of_an_exact_gp():
    residuals = some_residuals()._replace(others=0.0)
    errors = detail_loss(DETAIL.shapes, NOISE, residuals, np.ones(4)).errors
    for error, points, values, precisions in zip(errors, *residuals[:3], strict=True):
        present = np.flatnonzero(precisions)[1:]
        noise = NOISE / precisions[present]
        oracle = GaussianProcessRegressor(DETAIL_KERNEL, alpha=noise, optimizer=None)
        oracle.fit(points[present], values[present])
        assert_allclose(error, values[0] - oracle.predict(points[:1])[0], atol=1e-4)


def test_the_detail_loss_has_the_gradient_of_finite_differences():
    start, logs = some_residuals(), np.array([-1, -0.5, 0.2, -2, 0])

    def loss(points, logs):
        *shapes, noise, factor = np.exp(logs)
        residuals = start._replace(points=points, others=factor * start.others)
        return detail_loss(np.array(shapes), noise, residuals, ROWS.weights[:4])

    found = loss(start.points, logs)
    by_points = differences(lambda at: loss(at, logs).value, start.points)
    by_logs = differences(lambda at: loss(start.points, at).value, logs)
    assert_allclose(found.by_points, by_points, atol=1e-5)
    assert_allclose(found.by_logs, by_logs, atol=1e-5)


def dense_posterior(features, targets, noise):
    """The mean and covariance of standard normal weights, given some rows."""
    scaled = features.T / noise
    covariance = np.linalg.inv(scaled @ features + np.eye(features.shape[1]))
    return covariance @ scaled @ targets, covariance


def assert_posterior(posterior, mean, covariance):
    assert_allclose(posterior.weights, mean, atol=1e-9)
    assert_allclose(posterior.root.T @ posterior.root, covariance, atol=1e-9)


def test_every_way_to_learn_rows_gives_the_dense_posterior():
    features, targets, noise = np.hstack(BLOCKS), ROWS.targets, NOISE / ROWS.weights
    expected = dense_posterior(features, targets, noise)
    design, scaled = (each / np.sqrt(noise)[:, None] for each in (features, targets))
    assert_posterior(Posterior.of(design.T @ design, design.T @ scaled), *expected)

    half = Posterior.standard(5, 2).absorbed(design[:20], scaled[:20])
    assert_posterior(half.absorbed(design[20:], scaled[20:]), *expected)

    singly = Posterior.standard(5, 2)
    for row in zip(features, targets, noise, strict=True):
        singly = singly.observed(*row)
    assert_posterior(singly, *expected)


def test_rows_learnt_in_turn_are_each_predicted_from_those_before():
    features, targets, noise = np.hstack(BLOCKS), ROWS.targets, NOISE / ROWS.weights
    first = Posterior.standard(5, 2).observed_in_turn(features[:3], targets[:3], noise[:3])[0]
    last, means, doubts = first.observed_in_turn(features[3:], targets[3:], noise[3:])
    assert_posterior(last, *dense_posterior(features, targets, noise))
    for row, mean, doubt in zip(range(3, 40), means, doubts, strict=True):
        expected, covariance = dense_posterior(features[:row], targets[:row], noise[:row])
        assert_allclose(mean, expected, atol=1e-9)
        assert_allclose(doubt, features[row] @ covariance @ features[row], atol=1e-9)


def test_a_fade_moves_all_weights_but_the_first_towards_the_prior():
    mean, covariance = dense_posterior(np.hstack(BLOCKS), ROWS.targets, NOISE / ROWS.weights)
    faded = Posterior(mean, np.linalg.cholesky(covariance).T).faded(1, half_lives=2.0)
    kept = np.diag([1, 0.5, 0.5, 0.5, 0.5])
    assert_posterior(faded, kept @ mean, kept @ covariance @ kept + np.eye(5) - kept**2)


def test_kriging_is_an_exact_gp_on_the_neighbours_that_are_present():
    local, X, residuals = Local(NOISE, detail=DETAIL), ROWS.inputs[:10], ROWS.targets[1:10]
    weights = np.r_[ROWS.weights[1:9], 0]
    covariance = local.gram(np, inputs_of(X), None)
    kriging = local.krige(np, covariance[None], weights[None], residuals[None])

    oracle = GaussianProcessRegressor(DETAIL_KERNEL, alpha=NOISE / weights[:8], optimizer=None)
    mean, std = oracle.fit(X[1:9], residuals[:8]).predict(X[:1], return_std=True)
    assert_allclose(kriging.weights @ residuals, mean, atol=1e-4)
    assert_allclose(kriging.variance, std[:, 0] ** 2, rtol=1e-4)
    assert_allclose(kriging.misfit[0], np.sum(oracle.alpha_ * residuals[:8], axis=0), rtol=1e-4)


def rbf(A, B):
    return 2 * np.exp(-cdist(A, B, "sqeuclidean") / 2)


def projected(A, B, points=POINTS):
    """The part of the kernel that a dictionary of these points can express."""
    return rbf(A, points) @ np.linalg.solve(rbf(points, points), rbf(points, B))


def candidate_of(count, detail=None):
    """It has learnt the first rows. Up to 13, each is conditioned on all of those before it."""
    whitener = 2 * np.linalg.inv(np.linalg.cholesky(rbf(POINTS, POINTS)))
    dictionary = Dictionary(gp.kernels.RBF(), None, 2.0, POINTS, whitener, 0.01)
    parts = Features(None, (), dictionary), Local(NOISE, detail=detail), Posterior.standard(5, 2)
    rows = ROWS.take(slice(count))
    training = SimpleNamespace(
        inputs=inputs_of(rows.inputs), values=rows.targets, weights=rows.weights, length=count
    )
    return Candidate.of(Model(None, None, *parts), training, None)


def dense_prediction(learnt, queries, has_detail):
    """The mean and the noise-free variance of a GP that has seen the rows at these positions."""
    covariance = projected(ROWS.inputs, ROWS.inputs) + has_detail * DETAIL_KERNEL(ROWS.inputs)
    noisy = covariance + np.diag(NOISE / ROWS.weights)
    cross = covariance[np.ix_(learnt, queries)]
    gains = np.linalg.solve(noisy[np.ix_(learnt, learnt)], cross)
    return gains.T @ ROWS.targets[learnt], covariance.diagonal()[queries] - (gains * cross).sum(0)


@pytest.mark.parametrize("detail", [None, DETAIL], ids=["features alone", "with a local part"])
def test_with_every_row_as_a_neighbour_the_model_is_an_exact_gp(detail):
    candidate = candidate_of(12, detail)
    forecast = candidate.neighbours.forecast(candidate.model, inputs_of(ROWS.inputs[12:]))
    mean, variance = dense_prediction(np.arange(12), np.arange(12, 40), detail is not None)
    assert_allclose(forecast.mean, mean, atol=2e-4)
    assert_allclose(forecast.doubt + forecast.local, variance, rtol=2e-4)


@pytest.mark.parametrize("detail", [None, DETAIL], ids=["features alone", "with a local part"])
def test_a_left_out_prediction_is_that_of_a_gp_without_the_row(detail):
    candidate, positions = candidate_of(13, detail), np.arange(13)
    left_out, forecast = candidate.left_out(positions), candidate.forecast(positions)
    for row in positions:
        mean, variance = dense_prediction(np.delete(positions, row), [row], detail is not None)
        assert_allclose(left_out.residual[row], ROWS.targets[row] - mean[0], atol=2e-4)
        assert_allclose(left_out.variance[row], variance + NOISE / ROWS.weights[row], rtol=2e-4)
        assert_allclose(forecast.mean[row], mean[0], atol=2e-4)
        assert_allclose(forecast.doubt[row] + forecast.local[row], variance, rtol=2e-4)


def test_a_candidate_that_looks_ahead_leans_on_earlier_rows_alone():
    candidate = dataclasses.replace(candidate_of(13, DETAIL), looks_ahead=True)
    near = candidate.near(np.arange(13))
    for row, slots in enumerate(near):
        assert_array_equal(np.sort(slots[slots >= 0]), np.arange(row))
    mean, _ = dense_prediction(np.arange(12), [12], has_detail=True)
    assert_allclose(candidate.forecast(np.array([12])).mean, mean, atol=2e-4)


def forecast_of(model, X):
    inputs = inputs_of(X)
    neighbours = Neighbours.of(model.local, inputs, np.zeros((len(X), 2)), np.ones(len(X)))
    return neighbours.forecast(model, inputs)


def test_a_new_point_turns_what_was_unexplained_into_doubt_and_moves_no_mean():
    model, new = candidate_of(40).model, np.array([[2.5, 0.0]])
    at_new = forecast_of(model, new)
    assert growth.are_novel(model, at_new, 6).all()
    assert not growth.are_novel(model, forecast_of(model, POINTS), 6).any()

    grown = growth.with_point(model, at_new, np.ones(2), NOISE, capacity=6)
    X, points = ROWS.inputs, np.r_[POINTS, new]
    before, after = forecast_of(model, X), forecast_of(grown, X)
    assert_array_equal(grown.features.dictionary.points, points)
    assert_allclose(after.features @ after.features.T, projected(X, X, points), atol=1e-6)
    assert_allclose(after.mean, before.mean, atol=1e-9)
    assert_allclose(after.doubt + after.unexplained, before.doubt + before.unexplained, atol=1e-6)


def test_a_full_dictionary_gives_up_its_weakest_point_only_for_a_surprising_row():
    model, new = candidate_of(40).model, np.array([[4.0, 0.0]])
    at_new = forecast_of(model, new)
    assert growth.with_point(model, at_new, np.full(2, 1e-3), NOISE, capacity=5) is model

    # The coefficients of the kernel's values, given the rows, and then given that one is 0.
    roomy = growth.with_point(model, at_new, np.full(2, 30.0), NOISE, capacity=6)
    whitener, (weights, root) = roomy.features.dictionary.whitener, roomy.posterior
    mean, covariance = whitener.T @ weights, whitener.T @ root.T @ root @ whitener
    weakest = np.argmin(np.sum(mean[:5] ** 2, axis=1) / covariance.diagonal()[:5])
    gains = covariance[:, [weakest]] / covariance[weakest, weakest]
    mean, covariance = mean - gains * mean[weakest], covariance - gains * covariance[weakest]

    swapped = growth.with_point(model, at_new, np.full(2, 30.0), NOISE, capacity=5)
    X, points = ROWS.inputs, np.r_[POINTS, new]
    found, values = forecast_of(swapped, X), rbf(X, points) / 2
    kept = np.delete(points, weakest, axis=0)
    assert_array_equal(swapped.features.dictionary.points, kept)
    assert_allclose(found.features @ found.features.T, projected(X, X, kept), atol=1e-6)
    assert_allclose(found.mean, values @ mean, atol=1e-5)
    assert_allclose(found.doubt, np.sum(values @ covariance * values, axis=1), atol=1e-5)


@pytest.mark.parametrize("grid", [False, True])
def test_the_search_for_neighbours_is_a_sort_in_which_the_newest_row_wins_a_tie(grid):
    X = np.random.default_rng(1).uniform(-2, 2, (1100, 2)).round(0 if grid else 12)
    index, starts = Index.of(X[:1000]).extended(X[1000:]), np.arange(50, 1100, 50)
    distances, ahead = cdist(X[starts], X, "sqeuclidean"), np.arange(1100) - starts[:, None]
    for gap in (0, 1, 500, 1100):
        allowed = np.where((ahead < 0) | (ahead >= gap), distances, np.inf)
        ranked = 1099 - np.argsort(allowed[:, ::-1], kind="stable")
        assert_array_equal(index.nearest(X[starts], 32, starts, starts + gap), ranked[:, :32])
    assert_array_equal(index.nearest(X[50:51], 32)[0], index.nearest(X[starts], 32)[0])


def test_the_paired_test_sees_a_small_gain_but_no_single_row_and_no_median():
    rng = np.random.default_rng(0)
    noise, bias, ones = *rng.normal(size=(2, 2000, 1)), np.ones((2000, 1))
    good, poor = Errors(noise, ones), Errors(noise + 0.3 * bias, ones)
    assert lead(good, poor) > 4 and lead(poor, good) < -4
    assert abs(lead(good, good._replace(residual=np.r_[noise[:-1], [[1e6]]]))) < 1.1
    skewed = np.exp(2 * noise)
    assert lead(Errors(skewed - 1, ones), Errors(skewed - skewed.mean(), ones)) < 0
    uneven = np.where(bias > 0, 1, 0.1)
    assert lead(Errors(noise * uneven, uneven**2), Errors(noise * uneven, ones), intervals=True) > 4


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy", "laplace", "random"])
def test_the_calibration_covers_95_percent_whatever_the_tails(draw):
    errors = 7 * getattr(np.random.default_rng(0), draw)(size=(8000, 1))
    factor = calibration_of(errors[:2000] ** 2)
    assert 0.935 < np.mean(errors[2000:] ** 2 < 1.96**2 * factor) < 0.98


def test_a_jump_in_the_errors_is_placed_and_chance_is_no_jump():
    for seed in range(20):
        squares = np.random.default_rng(seed).standard_t(3, 2000) ** 2
        assert rows_since_jump(squares, either_way=True) is None
        squares[1800:] *= 9
        assert abs(rows_since_jump(squares, either_way=False) - 200) < 40
        assert rows_since_jump(squares[::-1], either_way=False) is None


def test_tunings_thin_out_unless_an_event_calls_for_one():
    schedule, seen, tunings = Schedule(), 0, []
    while (seen := seen + rows_to_block_end(seen)) < 1_000_000:
        if schedule.tuning_is_due(seen, None):
            schedule, tunings = schedule.tuned(seen), [*tunings, seen]
    assert len(tunings) < 30 and max(np.diff(np.log2(tunings))) <= 1
    later = schedule.tuned_at + 1024
    assert schedule._replace(is_outdated=True).tuning_is_due(later, None)
    assert not schedule.tuning_is_due(later, None)


def test_versions_of_a_table_do_not_see_each_others_rows():
    first = Table(np.zeros((0, 1))).extended(np.ones((2, 1)))
    second, third = first.extended(np.full((1, 1), 2)), first.extended(np.full((1, 1), 3))
    assert [each.values.sum() for each in (first, second, third)] == [2, 4, 5]
