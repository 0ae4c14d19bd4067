import numpy as np
import pytest

import jaxgp_online as gp


def stream(rows):
    t = 0.05 * np.arange(rows)[:, None]
    return t, np.sin(t[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=rows)


@pytest.mark.parametrize("half_life", [None, 200])
def test_single_rows_equal_batches_through_swaps_and_fades(half_life):
    X, y = stream(400)
    if half_life is None:
        order = np.random.default_rng(1).permutation(400)
        X, y = X[order], y[order]
    single, batch = (
        gp.OnlineGPRegressor(capacity=20, half_life=half_life, retune=False).fit(X[:260], y[:260])
        for _ in range(2)
    )
    for x, target in zip(X[260:], y[260:], strict=True):
        expected = np.ravel(batch.predict([x], return_std=True))
        np.testing.assert_allclose(single.predict_one(x, return_std=True), expected, atol=1e-7)
        single.learn_one(x, target)
        batch.partial_fit([x], [target])


def test_learn_one_refuses_a_changed_option():
    regressor = gp.OnlineGPRegressor(capacity=20, retune=False).fit(*stream(20))
    with pytest.raises(ValueError, match="half_life has changed"):
        regressor.set_params(half_life=100).learn_one([1.0], 0.0)


def test_misdirected_calls_name_the_right_ones():
    regressor = gp.OnlineGPRegressor(capacity=20, retune=False).fit(*stream(20))
    with pytest.raises(ValueError, match="predict_one"):
        regressor.predict({0: 1.0})
    with pytest.raises(TypeError, match="sample_y"):
        gp.predict(regressor, [[1.0]])
