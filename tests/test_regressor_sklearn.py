import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import (
    NAMES,
    X_TEST,
    Y_TEST,
    X,
    assert_same_predictions,
    error,
    fitted,
    moments,
    quick,
    regressor,
    y,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxgp_online as gp

FRAMES = {
    "pandas": lambda X, names=NAMES: pd.DataFrame(X, columns=names),
    "polars": lambda X, names=NAMES: pl.DataFrame(X, schema=names, orient="row"),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(regressor(), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_pipeline_passes_on_return_std_and_scaling_changes_nothing():
    pipeline = make_pipeline(StandardScaler(), regressor()).fit(X, y)
    assert_allclose(moments(pipeline), moments(fitted()), atol=5e-3)
    assert pipeline.score(X_TEST, Y_TEST) > 0.9


def test_a_clone_has_the_options_and_none_of_the_learning():
    original = fitted().set_params(kernel=gp.kernels.Matern32([1.0, 2.0]), half_life=50)
    cloned = clone(original)
    assert repr(cloned) == repr(original)
    assert_allclose(cloned.kernel.lengthscale, [1, 2])
    with pytest.raises(NotFittedError):
        cloned.predict(X)


def test_a_grid_search_finds_that_tuning_pays():
    wiggly = np.sin(X[:, 0] / 20)
    search = GridSearchCV(regressor(), {"retune": [False, True]}, cv=2, error_score="raise")
    assert search.fit(X[:60], wiggly[:60]).best_params_ == {"retune": True}


def test_a_pickle_keeps_float64_and_goes_on_learning():
    original = fitted()
    expected = moments(original)
    with jax.enable_x64(False):
        restored = pickle.loads(pickle.dumps(original))
        assert_array_equal(moments(restored), expected)
        for model in (original, restored):
            model.set_params(retune=False).partial_fit(X, y)
        assert_same_predictions(restored, original)


def test_lists_are_read_as_arrays():
    model = quick().fit(X.tolist(), y.tolist())
    assert_array_equal(moments(model, X_TEST.tolist()), moments(quick().fit(X, y)))


@pytest.mark.parametrize("library", FRAMES)
def test_frames_are_read_as_arrays_and_their_columns_are_checked(library):
    frame = FRAMES[library]
    model = quick().fit(frame(X), frame(y[:, None], ["y"])["y"])
    assert list(model.feature_names_in_) == NAMES
    assert_allclose(moments(model, frame(X_TEST)), moments(quick().fit(X, y)), rtol=1e-7)

    assert_array_equal(model.predict(frame(X[:, ::-1], NAMES[::-1])), model.predict(frame(X)))
    with pytest.raises(ValueError, match="height"):
        model.partial_fit(frame(X, ["height", "speed"]), y)
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_fit_forgets_what_was_learnt():
    assert_same_predictions(quick().fit(X_TEST, -Y_TEST).fit(X, y), quick().fit(X, y))


def test_the_deviation_includes_the_noise_unless_asked_otherwise():
    model = fitted()
    mean, noisy = model.predict(X_TEST, return_std=True)
    _, latent = model.predict(X_TEST, return_std=True, noise=False)
    _, covariance = model.predict(X_TEST[:8], return_cov=True)
    assert error(mean) < 0.06
    assert_allclose(noisy**2 - latent**2, model.noise_variance_)
    assert_allclose(np.diag(covariance), noisy[:8] ** 2)
    with pytest.raises(ValueError, match="not both"):
        model.predict(X, return_std=True, return_cov=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "method must be one of"),
        ({"capacity": 0}, "capacity must be at least 1"),
        ({"capacity": 2.5}, "capacity must be a whole number"),
        ({"half_life": -1}, "half_life must be positive"),
        ({"half_life": "soon"}, "must be one of 'auto'"),
        ({"retune": "later"}, "must be one of 'background'"),
        ({"n_neighbors": 500}, "at most 128"),
        ({"reservoir_size": 3}, "at least 16"),
        ({"robust": "yes"}, "True or False"),
        ({"kernel": "rbf"}, "kernel must be a kernel object"),
        ({"kernel": gp.kernels.RBF([1.0, 1.0, 1.0])}, "3 values of lengthscale"),
    ],
)
def test_a_bad_option_is_named_and_leaves_the_regressor_unfitted(options, message):
    model = regressor(**options)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, y)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("change", [{"capacity": 5}, {"kernel": gp.kernels.RBF()}])
def test_an_option_cannot_change_in_mid_stream(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        fitted().set_params(**change).partial_fit(X, y)


@pytest.mark.parametrize("library", FRAMES)
def test_targets_are_matched_by_name_also_after_loading(library, tmp_path):
    targets, frame = np.column_stack([y, -10 * y]), FRAMES[library]
    gp.save(tmp_path / "model", quick().fit(X[:100], frame(targets[:100], ["a", "b"])))
    model = gp.load(tmp_path / "model")
    model.partial_fit(X[100:-1], frame(targets[100:-1, ::-1], ["b", "a"]))
    model.learn_one(X[-1], {"b": targets[-1, 1], "a": targets[-1, 0]})
    with pytest.raises(ValueError, match=r"\['a', 'c'\], but the model has \['a', 'b'\]"):
        model.partial_fit(X, frame(targets, ["a", "c"]))
    assert_same_predictions(
        model, quick().fit(X[:100], targets[:100]).partial_fit(X[100:], targets[100:])
    )


def test_set_params_reaches_the_kernel_and_leaves_the_given_one_alone():
    kernel = gp.kernels.RBF([1.0, 1.0], 0.5)
    model = quick(kernel=kernel).set_params(kernel__lengthscale=[100.0, 0.01], random_state=3)
    assert_allclose([*model.kernel.lengthscale, model.kernel.variance], [100, 0.01, 0.5])
    assert_allclose(kernel.lengthscale, [1, 1])
    expected = quick(kernel=gp.kernels.RBF([100.0, 0.01], 0.5), random_state=3)
    assert_same_predictions(clone(model).fit(X, y), expected.fit(X, y))


def test_set_params_reaches_the_parts_of_a_kernel_also_in_a_pipeline():
    pipeline = make_pipeline(quick(kernel=gp.kernels.RBF(3.0) + gp.kernels.Linear(0.5)))
    pipeline.set_params(onlinegpregressor__kernel__left__variance=2.0)
    left, right = pipeline[0].kernel.left, pipeline[0].kernel.right
    assert_allclose([left.variance, left.lengthscale, right.variance], [2, 3, 0.5])


def test_set_params_takes_a_kernel_and_its_values_together():
    model = quick().set_params(kernel__lengthscale=2.0, kernel=gp.kernels.Matern32())
    assert type(model.kernel) is gp.kernels.Matern32
    assert_allclose(model.kernel.lengthscale, 2)


def test_set_params_names_what_the_kernel_lacks():
    with pytest.raises((TypeError, ValueError), match="lenghtscale"):
        quick(kernel=gp.kernels.RBF()).set_params(kernel__lenghtscale=2.0)


def test_a_grid_search_varies_the_lengthscale():
    def search(grid):
        model = quick(kernel=gp.kernels.RBF([1.0, 1.0]))
        return GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y)

    scales = [[1.0, 1e-4], [100.0, 0.01]]
    whole = search({"kernel": [gp.kernels.RBF(scale) for scale in scales]})
    assert whole.best_index_ == 1
    nested = search({"kernel__lengthscale": scales})
    assert_allclose(nested.cv_results_["mean_test_score"], whole.cv_results_["mean_test_score"])
