import numpy as np

import jaxgp_online as gp


def test_twenty_rows_give_the_curve_within_its_band():
    rng = np.random.default_rng(0)
    X, grid = rng.uniform(0, 600, (20, 1)), np.linspace(50, 550, 30)[:, None]
    y = 50 + 10 * np.sin(X[:, 0] / 100) + rng.normal(size=20)
    regressor = gp.OnlineGPRegressor(capacity=20).fit(X, y)
    mean, std = regressor.predict(grid, return_std=True)
    errors = np.abs(mean - 50 - 10 * np.sin(grid[:, 0] / 100))
    assert errors.mean() < 1
    assert (errors < 2 * std).all()
    assert std.mean() < 2


def test_mcycle_gives_the_dip_and_the_rebound(dataset):
    X, y, _, _ = dataset("mcycle", test_rows=0)
    regressor = gp.OnlineGPRegressor().fit(X, y)
    mean, std = regressor.predict(X, return_std=True)
    before, dip, rebound = regressor.predict([[8.0], [21.0], [31.0]])
    assert abs(before) < 15 and -135 < dip < -95 and 15 < rebound < 60
    assert regressor.score(X, y) > 0.75
    assert 0.88 <= np.mean(np.abs(mean - y) <= 1.96 * std) <= 0.99
