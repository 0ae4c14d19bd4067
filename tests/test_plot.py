import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxgp_online as gp
from jaxgp_online import plot

MODEL = gp.SOGP(gp.kernels.RBF(), 0.05, capacity=8)
X = np.random.default_rng(0).uniform(-3, 3, 40)
Y = np.sin(X) + 0.2 * np.random.default_rng(1).normal(size=40)


@pytest.fixture(scope="module")
def run():
    return gp.update(gp.init(MODEL, 1), X, Y)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


@pytest.mark.parametrize(
    ("options", "label", "deviations"),
    [
        ({}, "95% band, without noise", 1.959964),
        ({"level": 0.5, "noise": True}, "50% band", 0.674490),
    ],
)
def test_posterior_draws_the_prediction(run, ax, options, label, deviations):
    assert plot.posterior(run[0], limits=(-5, 4), ax=ax, **options) is ax
    grid, curve = drawn(ax, "mean").get_data()
    mean, variance = gp.predict(run[0], grid, noise=options.get("noise", False))
    outline = drawn(ax, label).get_paths()[0].vertices
    top = [outline[outline[:, 0] == x, 1].max() for x in grid]
    assert (grid[0], grid[-1]) == (-5, 4)
    np.testing.assert_allclose(curve, mean)
    np.testing.assert_allclose(top, mean + deviations * np.sqrt(variance), atol=1e-5)


def test_posterior_shows_the_data_and_the_dictionary(run, ax):
    plot.posterior(run[0], X, Y, ax=ax)
    rows = np.asarray(run[0].dictionary.rows)
    np.testing.assert_allclose(drawn(ax, "data").get_offsets(), np.c_[X, Y])
    np.testing.assert_allclose(drawn(ax, "dictionary").get_offsets(), np.c_[X, Y][rows])
    assert ax.get_xlim()[0] < X.min() < X.max() < ax.get_xlim()[1]


def test_posterior_of_an_empty_state_is_the_prior(ax):
    plot.posterior(gp.init(MODEL, 1), ax=ax)
    assert not drawn(ax, "mean").get_ydata().any()
    assert len(drawn(ax, "dictionary").get_offsets()) == 0


def test_points_without_a_target_sit_on_the_mean(ax):
    points = np.linspace(-3, 3, 8)
    state, _ = gp.update(gp.init(MODEL.replace(novelty_tol=1), dictionary=points), X, Y)
    plot.posterior(state, ax=ax)
    expected = np.c_[points, gp.predict(state, points)[0]]
    np.testing.assert_allclose(drawn(ax, "dictionary").get_offsets(), expected)


def test_error_is_a_moving_rmse_of_the_finite_rows(ax):
    y = np.where(np.arange(40) == 7, np.nan, Y)
    _, info = gp.update(gp.init(MODEL, 1), X, y)
    assert plot.error(info, y, window=5, ax=ax, label="SOGP") is ax
    squares = np.delete((y - np.asarray(info.mean)) ** 2, 7)
    rows, curve = drawn(ax, "SOGP").get_data()
    np.testing.assert_array_equal(rows, np.delete(np.arange(1, 41), 7))
    np.testing.assert_allclose(curve**2, [squares[: i + 1][-5:].mean() for i in range(39)])


def test_order_is_drawn_on_the_current_axes_by_default(run):
    figure = plt.figure()
    ax = plot.order(run[1])
    plt.close(figure)
    assert ax.figure is figure
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), run[1].size)


def test_history_draws_the_objective(ax):
    _, history = gp.fit(MODEL, X, Y, gp.objectives.exact, steps=4)
    assert plot.history(history, ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), history.objective)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: plot.posterior(gp.init(MODEL, 2)), "draws one input"),
        (lambda run: plot.posterior(run), "Expected a state"),
        (lambda run: plot.posterior(run[0], X), "both X and y"),
        (lambda run: plot.posterior(run[0], level=95), "between 0 and 1"),
        (lambda run: plot.error(run[1], Y[:5]), "covers 40 rows"),
        (lambda run: plot.error(run[1], Y, window=0), "at least 1"),
        (lambda run: plot.order(run), "Expected an info"),
        (lambda run: plot.order(jax.tree.map(lambda a: a[None], run[1])), "batch of runs"),
        (lambda run: plot.history(run), "Expected a history"),
    ],
)
def test_misuse_names_the_cause(run, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(run)


@pytest.mark.parametrize("noise", [False, True])
def test_posterior_draws_a_regressor_in_the_units_of_its_data(ax, noise):
    x, y = 500 + 100 * X, 1e4 + 1e3 * Y
    regressor = gp.OnlineGPRegressor(capacity=20, retune=False).fit(x[:, None], y)
    with jax.enable_x64(False):  # a regressor asks for no setting
        assert plot.posterior(regressor, x[:, None], y, noise=noise, ax=ax) is ax
    grid, curve = drawn(ax, "mean").get_data()
    mean, std = regressor.predict(grid[:, None], return_std=True, noise=noise)
    outline = drawn(ax, "95% band" if noise else "95% band, without noise").get_paths()[0].vertices
    top = np.array([outline[outline[:, 0] == point, 1].max() for point in grid])
    assert grid[0] < x.min() < x.max() < grid[-1]
    np.testing.assert_allclose(curve, mean)
    np.testing.assert_allclose(top - mean, 1.959964 * std, rtol=1e-5)
    np.testing.assert_allclose(drawn(ax, "data").get_offsets(), np.c_[x, y])

    inputs, heights = np.asarray(drawn(ax, "dictionary").get_offsets()).T
    targets = y[np.abs(inputs[:, None] - x).argmin(axis=1)]
    on_mean = np.isclose(heights, regressor.predict(inputs[:, None]))
    assert len(inputs) == regressor.model_order_
    assert (np.isclose(heights, targets) | on_mean).all()
