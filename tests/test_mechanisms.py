"""Each idea of the estimators' learning, alone and against a dense formula or brute force."""

import numpy as np
import pytest
from jaxgp_online._methods.sogp.host import HostForecast
from jaxgp_online._online.families import GivenKernel, MetricRBF
from jaxgp_online._online.index import Index
from jaxgp_online._online.kriging import local_loss
from jaxgp_online._online.metric import Metric
from jaxgp_online._online.neighbours import Correction, Neighbourhoods
from jaxgp_online._online.unseen import left_out
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._history.schedule import Schedule, rows_to_block_end
from jaxgp_online._history.scoring import Errors, calibration_of, lead
from jaxgp_online._history.table import Table
from jaxgp_online._history.tracker import rows_since_jump
from jaxgp_online._online import search

RNG = np.random.default_rng(0)
ROWS = Rows.of(RNG.normal(size=(40, 2)), RNG.normal(size=(40, 2)), RNG.uniform(0.5, 2, 40))
FAMILIES = {
    "default": lambda: MetricRBF(np.array([0.3, 0]), np.array([1.0, 2]), 1.0, mixed=4),
    "given": lambda: GivenKernel(gp.kernels.Matern32([1.0, 2.0]), 2.0),
}


def differences(function, at, step=1e-6):
    units = np.eye(at.size).reshape(-1, *at.shape)
    slopes = [
        (function(at + step * unit) - function(at - step * unit)) / 2 / step for unit in units
    ]
    return np.reshape(slopes, at.shape)


def hypers_for(family, half_life):
    start = search.Hypers.centred(family, 2, half_life)
    return start.moved(0.2 * np.random.default_rng(1).normal(size=len(start.vector) + 3))


def gram(hypers, A, B):
    """From the kernel that a user would get, and not from the search's own."""
    metric, kernel = hypers.family.build(hypers.vector)
    A, B = (each if metric is None else metric.apply(each) for each in (A, B))
    return np.asarray(kernel.gram(A, B)) / (1 if metric else 2.0)


def log_density(covariance):
    return multivariate_normal(cov=covariance).logpdf(ROWS.targets.T).sum()


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_exact_loss_is_the_dense_likelihood_with_its_gradient(family):
    hypers, X = hypers_for(family(), 30), ROWS.inputs

    def dense(move):
        moved = hypers.moved(move)
        fade = 0.5 ** (np.abs(ROWS.numbers[:, None] - ROWS.numbers) / moved.half_life / 2)
        plane, noise = np.exp(moved.levels[1]) * X @ X.T, np.diag(moved.noise / ROWS.weights)
        return -log_density(gram(moved, X, X) * fade + plane + noise) - 40 * np.log(2 * np.pi)

    value, slope = search.exact_loss(hypers, ROWS, X)
    assert_allclose(value, dense(0 * slope), rtol=1e-7)
    assert_allclose(slope, differences(dense, 0 * slope), rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_sparse_gradient_is_that_of_the_dense_bound(family):
    hypers, X, points = hypers_for(family(), None), ROWS.inputs, ROWS.inputs[:5] + 0.1

    def dense(move, Z):
        moved = hypers.moved(move)
        cross, noise = gram(moved, Z, X), moved.noise / ROWS.weights
        Q = cross.T @ np.linalg.solve(gram(moved, Z, Z), cross)
        trace = np.sum((gram(moved, X, X) - Q).diagonal() / noise) * search.TRACE_WEIGHT
        return (trace - log_density(Q + np.exp(moved.levels[1]) * X @ X.T + np.diag(noise))) / 80

    d_hypers, d_points = search.sparse_slopes(hypers, points, ROWS, X, 1.0)
    still = 0 * d_hypers
    assert_allclose(d_hypers, differences(lambda move: dense(move, points), still), atol=1e-6)
    assert_allclose(d_points, differences(lambda Z: dense(still, Z), points), atol=1e-6)


def neighbourhoods(queries, outputs):
    rng = np.random.default_rng(1)
    shapes = (queries, 9, 3), (queries, 9, outputs), (queries, 8, outputs)
    return Neighbourhoods(*map(rng.standard_normal, shapes), rng.uniform(0.5, 2, (queries, 8)))


def test_the_correction_is_an_exact_gp_on_the_residuals():
    near, shapes, level, trust = neighbourhoods(1, 1), np.array([0.3, 0.5, 0.9]), 1.5, 0.8
    correction = Correction(Metric(0, 1), shapes, 0.1, trust, np.array([level]), 1e12, 0.0)
    result = correction.apply(np, near, np.zeros((1, 1)))

    points, fitted, y, weights = (part[0] for part in near[:4])
    kernel = shapes[0] * kernels.Matern(1, nu=0.5) + shapes[1] * kernels.Matern(3**0.5, nu=1.5)
    kernel += shapes[2] * kernels.RBF(2**0.5)
    oracle = GaussianProcessRegressor(kernel, alpha=0.1 / weights, optimizer=None)
    shift, std = oracle.fit(points[1:], (y - trust * fitted[1:]) / level).predict(points[:1], True)
    assert_allclose(result.mean[0], trust * fitted[0] + level * shift, atol=1e-4)
    assert_allclose(np.ravel([result.near, result.noise]) / level**2, [*std**2, 0.1], rtol=1e-4)


def test_the_corrections_gradient_matches_finite_differences():
    near, data = neighbourhoods(4, 2), (ROWS.targets[:4], ROWS.weights[:4], ROWS.weights[4:8])

    def loss(points, rest):
        *shapes, noise = np.exp(rest[:4])
        parts = np.array(shapes), noise, rest[4], np.array([1.0, 2.0]), 4.0, 0.0
        return local_loss(Correction(Metric(0, 1), *parts), near._replace(points=points), *data)

    _, d_points, d_rest = loss(near.points, rest := np.array([-1, -0.5, 0.2, -2, 0.8]))
    assert_allclose(d_points, differences(lambda at: loss(at, rest)[0], near.points), atol=1e-5)
    assert_allclose(d_rest, differences(lambda at: loss(near.points, at)[0], rest), atol=1e-5)


@pytest.mark.parametrize("grid", [False, True])
def test_the_search_for_neighbours_is_a_sort_in_which_the_newest_row_wins_a_tie(grid):
    X = np.random.default_rng(1).uniform(-2, 2, (1100, 2)).round(0 if grid else 12)
    index, starts = Index.of(X[:1000]).extended(X[1000:]), np.arange(0, 1100, 50)
    distances, ahead = ((X[starts, None] - X) ** 2).sum(-1), np.arange(1100) - starts[:, None]
    for gap in (0, 1, 500):
        allowed = np.where((ahead < 0) | (ahead >= gap), distances, np.inf)
        ranked = 1099 - np.argsort(allowed[:, ::-1], kind="stable")
        assert_array_equal(index.nearest(X[starts], 32, starts, gap), ranked[:, :32])
    assert_array_equal(index.nearest(X[50:51], 32)[0], index.nearest(X[starts], 32)[1])


@pytest.mark.parametrize(("ordered", "fold"), [(False, [100]), (True, [100, 101, 102, 103])])
def test_a_left_out_prediction_is_that_of_a_regression_without_the_fold(ordered, fold):
    rng = np.random.default_rng(1)
    rows = Rows.of(rng.normal(size=(200, 30)), rng.normal(size=(200, 1)), rng.uniform(1, 2, 200))
    rows = rows._replace(valid=np.arange(200) != 101)

    def ridge(learnt):
        """Also the part of the last 10 inputs, which stand for the plane, in the mean and root."""
        design = rows.inputs.T * (rows.weights * learnt / 0.1)
        root = np.linalg.inv(np.linalg.cholesky(design @ rows.inputs + np.eye(30))).T
        weights, plane = root @ root.T @ design @ rows.targets, rows.inputs[:, 20:]
        forecast = HostForecast(rows.inputs @ weights, np.ones(200), rows.inputs @ root)
        return forecast, plane @ weights[20:], plane @ root[20:, 20:]

    forecast, plane, plane_root = ridge(rows.valid)
    unseen = left_out(forecast, plane_root, rows, 0.1, ordered=ordered)
    expected, expected_plane, _ = ridge(rows.valid & ~np.isin(np.arange(200), fold))
    assert_allclose(unseen.mean[fold], expected.mean[fold], atol=1e-5)
    assert_allclose(unseen.variance[fold], expected.variance[fold], atol=1e-5)
    fitted, tilt = unseen.fitted(np.array([100]), np.array([[3, 7]]))[:, 0]
    assert_allclose(fitted + tilt, expected.mean[[3, 7]], atol=1e-5)
    assert_allclose(tilt, (expected_plane - plane)[[3, 7]], atol=1e-5)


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
