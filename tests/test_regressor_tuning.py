"""What the regressor learns by itself, on awkward data too."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import (
    DEVIATION,
    SCALE,
    SHIFT,
    X_TEST,
    Y_TEST,
    Cauchy,
    X,
    assert_same_predictions,
    coverage,
    error,
    fitted,
    moments,
    quick,
    regressor,
    rows,
    truth,
    y,
)

import jaxgp_online as gp

EPOCH = 1.7e9


def assert_good_fit(model, most_error=0.06):
    mean, std = moments(model)
    assert error(mean) < most_error
    assert 0.9 < coverage(mean, std) < 0.995


def wave(count):
    """Readings a minute apart, against Unix time and a second input that does not matter."""
    rng, steps = np.random.default_rng(0), np.arange(count)
    inputs = np.column_stack([EPOCH + 60.0 * steps, rng.normal(size=count)])
    return inputs, np.sin(steps / 10) + DEVIATION * rng.normal(size=count)


def test_what_it_learnt_is_in_the_users_units():
    model = fitted()
    assert_good_fit(model)
    assert_allclose(model.noise_variance_, DEVIATION**2, rtol=0.4)
    assert_allclose(np.log(model.kernel_.lengthscale / SCALE), np.log(1.7), atol=0.5)


def test_large_targets_give_the_same_fit_in_their_units():
    mean, std = moments(regressor().fit(X, 1e4 + 2e3 * (y - 3)))
    assert_allclose([3 + (mean - 1e4) / 2e3, std / 2e3], moments(fitted()), atol=2e-3)


def test_one_row_is_predicted_back_with_more_doubt_elsewhere():
    mean, std = moments(regressor().fit(X[:1], [1e4]), X[:5])
    assert_allclose(mean, 1e4)
    assert np.isfinite(std).all()
    assert (std[1:] > std[0]).all()


@pytest.mark.parametrize("level", [0.0, -7e5])
def test_constant_targets_are_predicted_and_later_variation_is_learnt(level):
    model = regressor().fit(X[:40], np.full(40, level))
    mean, std = moments(model)
    assert_allclose(mean, level, atol=1e-9)
    assert ((std > 0) & (std < 0.1 * max(abs(level), 1))).all()

    model.partial_fit(X_TEST[:216], level + Y_TEST[:216] - 3)
    assert error(model.predict(X) - level + 3, X) < 0.2


def test_a_column_that_starts_constant_is_learnt_once_it_varies():
    inputs, targets = rows(256, seed=2)
    noise = targets - truth(inputs)
    inputs[:128, 1] = 0.0
    assert_good_fit(regressor().fit(inputs, truth(inputs) + noise))


def test_one_input_repeated_is_averaged():
    targets = 5 + np.random.default_rng(0).normal(size=200)
    mean, std = moments(regressor().fit(np.tile(X[0], (200, 1)), targets), X[:1])
    assert_allclose([mean[0], std[0]], [targets.mean(), targets.std()], atol=0.1)


def test_noise_free_targets_are_interpolated_with_positive_variances():
    mean, std = moments(regressor().fit(X[:128], truth(X[:128])))
    assert error(mean) < 0.02
    assert (std > 0).all()


def test_unix_timestamps_give_the_fit_of_small_numbers():
    shift = np.array([EPOCH, 0])
    assert_allclose(moments(regressor().fit(X + shift, y), X_TEST + shift), moments(fitted()), 1e-3)


def test_a_column_of_targets_is_read_as_a_vector():
    assert_array_equal(moments(quick().fit(X, y[:, None])), moments(quick().fit(X, y)))


def test_uint8_does_not_wrap_around():
    pixels, shades = (128 + 60 * (X - SHIFT) / SCALE).astype(np.uint8), (50 * y).astype(np.uint8)
    expected = quick().partial_fit(pixels.astype(float), shades.astype(float))
    assert_same_predictions(quick().partial_fit(pixels, shades), expected, pixels)
    model = quick()
    for x, target in zip(pixels, shades, strict=True):
        model.learn_one(x, target)
    assert_allclose(model.predict_one(pixels[0]), expected.predict(pixels[:1])[0])


def test_pog_fits_within_its_capacity():
    model = regressor(method="pog").fit(X, y)
    assert_good_fit(model, most_error=1.2 * DEVIATION)
    assert model.model_order_ == model.capacity


def test_a_given_kernel_is_the_start_in_the_users_units():
    kernel = gp.kernels.RBF(0.5 * SCALE, 0.3)
    model = quick(kernel=kernel).partial_fit(X[:20], y[:20])
    assert_allclose(model.kernel_.lengthscale, 0.5 * SCALE)

    # Nothing is pruned, so this is the exact GP around the mean of the first 16 rows.
    assert model.model_order_ == 20
    scaled = np.concatenate([X[:20], X_TEST]) / (0.5 * SCALE)
    K = 0.3 * np.exp(-0.5 * ((scaled[:, None] - scaled[:20]) ** 2).sum(-1))
    noise, level = model.noise_variance_ / model.calibration_, y[:16].mean()
    expected = level + K[20:] @ np.linalg.solve(K[:20] + noise * np.eye(20), y[:20] - level)
    assert_allclose(model.predict(X_TEST), expected, atol=1e-5)


def test_a_user_written_kernel_is_tuned():
    kernel = Cauchy(np.log(SCALE / 3), np.log(1.0))
    model = regressor(kernel=kernel).fit(X[:64], y[:64])
    assert type(model.kernel_) is Cauchy
    assert (np.exp(model.kernel_.log_lengthscale) > SCALE).all()
    assert_array_equal(kernel.log_lengthscale, np.log(SCALE / 3))
    assert_good_fit(model, most_error=DEVIATION)


def test_without_retuning_the_kernel_stays_until_tune_is_called():
    model = fitted().set_params(retune=False)
    before = model.kernel_.lengthscale
    model.partial_fit(*rows(200, seed=2))
    assert_array_equal(model.kernel_.lengthscale, before)
    assert (model.tune().kernel_.lengthscale != before).all()
    assert model.n_samples_seen_ == 350


def test_tune_brings_an_untuned_regressor_up_to_date():
    model = quick().fit(X, y)
    untuned = error(model.predict(X_TEST))
    assert_good_fit(model.tune(), most_error=untuned)


@pytest.mark.filterwarnings("error")
def test_shuffled_rows_do_not_warn_even_if_they_are_fitted_badly():
    inputs, targets = wave(1024)
    order = np.random.default_rng(0).permutation(1024)
    assert quick().fit(inputs[order], targets[order]).score(inputs, targets) < 0.5


@pytest.mark.filterwarnings("error")
def test_a_half_life_tracks_unix_time():
    inputs, targets = wave(1000)
    model, errors = regressor(half_life=200).fit(inputs[:256], targets[:256]), []
    model.set_params(retune=False)
    for x, target in zip(inputs[256:], targets[256:], strict=True):
        errors.append(model.predict_one(x) - target)
        model.learn_one(x, target)
    assert np.mean(np.square(errors[-300:])) < 3 * DEVIATION**2


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.slow
def test_more_rows_than_the_reservoir_holds_are_all_learnt(call):
    inputs, targets = rows(4200, seed=2)
    model = getattr(regressor(reservoir_size=1536), call)(inputs, targets)
    assert_good_fit(model, most_error=0.02)
    assert_allclose(model.noise_variance_, DEVIATION**2, rtol=0.2)


@pytest.mark.filterwarnings("error")
def test_a_time_input_is_followed_with_no_setting_as_it_outgrows_the_dictionary():
    inputs, targets = wave(1500)
    model, errors = regressor().partial_fit(inputs[:300], targets[:300]), []
    for x, target in zip(inputs[300:], targets[300:], strict=True):
        errors.append(model.predict_one(x) - target)
        model.learn_one(x, target)
    assert np.square(errors).reshape(4, -1).mean(axis=1).max() < 3 * DEVIATION**2


@pytest.mark.filterwarnings("error")
def test_inputs_that_span_orders_of_magnitude_are_learnt_like_their_logs():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, 4))
    inputs, f = np.exp(3 * Z), np.tanh(Z[:, 0])
    model = regressor().fit(inputs[:1000], f[:1000] + DEVIATION * rng.normal(size=1000))
    mean = model.predict(inputs[1000:])
    assert np.std(mean - f[1000:]) < 0.04
    assert_allclose(model.predict_function()(inputs[1000:])[0], mean, atol=1e-6)


def test_a_skewed_input_still_extrapolates_where_the_target_is_linear_in_it():
    rng = np.random.default_rng(0)
    inputs = np.exp(rng.normal(size=(300, 2)))
    model = regressor().fit(inputs, inputs @ [2, 1] + DEVIATION * rng.normal(size=300))
    assert_allclose(model.predict([[100.0, 1.0]]), 201, rtol=0.03)


def test_a_ridge_along_no_axis_needs_few_points():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 4))
    f = np.sin(inputs @ [1.0, -1, 1, 0.5])
    model = regressor(n_neighbors=0).fit(
        inputs[:3000], f[:3000] + DEVIATION * rng.normal(size=3000)
    )
    assert np.std(model.predict(inputs[3000:]) - f[3000:]) < 0.06


def test_a_default_fit_compiles_nothing(caplog):
    inputs = np.random.default_rng(0).normal(size=(100, 7))
    with jax.log_compiles():
        model = regressor(capacity=41).fit(inputs, inputs[:, 0] ** 2)
        assert model.score(inputs, inputs[:, 0] ** 2) > 0.9
    assert "Compiling" not in caplog.text


def test_a_table_of_few_rows_that_come_many_times_is_known_exactly():
    inputs = np.random.default_rng(0).integers(2, size=(400, 3))
    parity = inputs.sum(axis=1) % 2
    mean, std = moments(regressor().fit(inputs, 10.0 * parity), inputs)
    assert np.abs(mean - 10 * parity).max() < 0.05 and std.max() < 0.2
    chances = gp.OnlineGPClassifier(capacity=30).fit(inputs, parity).predict_proba(inputs)
    assert np.abs(chances[:, 1] - parity).max() < 0.02


def test_a_period_that_is_a_few_percent_off_is_found():
    t = np.arange(250.0)[:, None]
    wave = np.sin(2 * np.pi * t[:, 0] / 24) + DEVIATION * np.random.default_rng(0).normal(size=250)
    model = regressor(kernel=gp.kernels.Periodic(period=25.8)).fit(t, wave)
    assert_allclose(model.kernel_.period, 24, rtol=0.005)


@pytest.mark.parametrize("start", [1200, 4800])
def test_more_rows_of_the_same_kind_do_not_spoil_a_nearly_noise_free_fit(dataset, start):
    inputs, targets, *test = dataset("naval")
    first, later = slice(start, start + 800), slice(start + 800, start + 1200)
    model = gp.OnlineGPRegressor().fit(inputs[first], targets[first]).set_params(retune=False)
    before = 1 - model.score(*test)
    assert 1 - model.partial_fit(inputs[later], targets[later]).score(*test) < before
