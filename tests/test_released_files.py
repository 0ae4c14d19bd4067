"""Released files and pickles open, predict as they did, and go on learning.

write_released.py wrote them, and recorded the release's own results.
"""

import gzip
import json
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import regressor_cases as cases
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from oracles import updated
from storage_cases import (
    DATA,
    KINDS,
    OWN_CODE,
    TARGETS,
    V1,
    SiteRegressor,
    as_learnt,
    continued,
    lane,
    predictions,
    readings,
    released,
    taught,
    two_targets,
)

import jaxgp_online as gp

EXPECTED = json.loads(gzip.decompress((V1 / "expected.json.gz").read_bytes()))
X, y, INPUTS = map(np.array, EXPECTED["rows"]["state"])
RAW_X, RAW_Y, RAW_INPUTS = map(np.array, EXPECTED["rows"]["regressor"])


def both(*names):
    return [f"v1/{name}.{suffix}" for name in names for suffix in ("gp", "pkl.gz")]


STATES = [
    *(f"v1_{kind}.gp" for kind in KINDS[:-1]),
    *both("sogp", "pog", "exact", "own_kernel", "adaptive_sogp", "adaptive_pog"),
    "v1/own_optimiser.gp",
]
REGRESSORS = both("one_target", "named_targets", "fading_pog", "from_dicts")
SAVED = [*STATES, *REGRESSORS, "v1_regressor.gp", "v1/subclass.pkl.gz"]
LATER = {
    f"{folder}/{name}": expected
    for folder in ("v2", "v3")
    for name, expected in json.loads(
        gzip.decompress((DATA / folder / "expected.json.gz").read_bytes())
    ).items()
}


pytestmark = pytest.mark.usefixtures("overfilling")


def stem(name):
    return name.removeprefix("v1/").split(".")[0]


def assert_close(actual, expected, label=""):
    tolerance = 1e-4 if np.asarray(actual).dtype == np.float32 else 1e-6
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10, err_msg=label)


def assert_reads(loaded, expected):
    actual = readings(loaded, INPUTS if isinstance(loaded, gp.State) else RAW_INPUTS)
    for name, values in expected.items():
        assert_close(actual[name], values, name)


def assert_goes_on(state, course):
    start = 0
    for end in sorted(map(int, course))[1:]:
        before, state = state, continued(state, X[start:end], y[start:end])
        expected = course[str(end)]
        if isinstance(getattr(state, "model", None), gp.ExactGP):  # the release counted lost rows
            expected = expected | {"seen": before.num_seen + state.size - before.size}
        assert_reads(state, expected)
        start = end
    assert start > 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_small_files_give_the_predictions_kept_beside_them(kind):
    with np.load(DATA / f"v1_{kind}_expected.npz") as file:
        actual = predictions(gp.load(DATA / f"v1_{kind}.gp"), file["X"])
        assert actual.dtype == file["predictions"].dtype
        assert_close(actual, file["predictions"])


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_as_it_did(name):
    assert_reads(released(name), EXPECTED[stem(name)]["0"])


@pytest.mark.parametrize("name", STATES)
def test_a_state_goes_on_learning_as_the_release_did(name):
    assert_goes_on(released(name), EXPECTED[stem(name)])


@pytest.mark.parametrize("name", ["adaptive_sogp", "adaptive_pog", "own_optimiser"])
def test_the_further_rows_span_two_tunings(name):
    saved, before, first, second = (each["noise"] for each in EXPECTED[name].values())
    assert saved == before != first != second


@pytest.mark.parametrize("name", [name for name in SAVED if "subclass" not in name])
def test_it_can_be_saved_again(name, tmp_path):
    gp.save(tmp_path / "again", released(name))
    again = gp.load(tmp_path / "again", **OWN_CODE.get(stem(name), {}))
    if stem(name) != "own_optimiser":  # which does not pickle
        again = pickle.loads(pickle.dumps(again))
    assert_reads(again, EXPECTED[stem(name)]["0"])
    if name in STATES:
        assert_goes_on(again, EXPECTED[stem(name)])


@pytest.mark.parametrize("name", both("batch"))
def test_a_batch_of_states(name):
    states = released(name)
    assert_array_equal(states.num_seen, [40, 40, 40])
    for index in range(3):
        assert_reads(lane(states, index), EXPECTED[f"batch_{index}"]["0"])
        assert_goes_on(lane(states, index), EXPECTED[f"batch_{index}"])


@pytest.mark.parametrize("name", both("one_target", "named_targets", "fading_pog"))
def test_a_regressor_goes_on_tuning_towards_the_true_function(name):
    model = released(name)
    before = readings(model, RAW_INPUTS)["kernel"]
    moments = predictions(taught(model, RAW_X, RAW_Y), cases.X_TEST)
    mean, std = moments[..., 0] if moments.ndim == 3 else moments
    assert not np.allclose(readings(model, RAW_INPUTS)["kernel"], before, rtol=1e-6)
    assert_array_equal(model.n_samples_seen_, 290)
    assert cases.error(mean) < (0.2 if model.method == "pog" else 0.05)
    assert cases.coverage(mean, std) > 0.85


@pytest.mark.parametrize("name", both("named_targets"))
def test_a_regressor_keeps_the_names_of_its_inputs_and_targets(name):
    model = released(name).set_params(retune=False)
    assert list(model.feature_names_in_) == cases.NAMES
    model.partial_fit(as_learnt(model, RAW_X), two_targets(RAW_Y)[TARGETS[::-1]])
    cases.assert_same_predictions(
        model, continued(released(name), RAW_X, RAW_Y), as_learnt(model, RAW_X)
    )


def backwards(x):
    return dict(zip(cases.NAMES[::-1], x[::-1], strict=True))


@pytest.mark.parametrize("name", [*both("from_dicts"), "v1/river.pkl.gz"])
def test_dicts_are_still_matched_by_key(name):
    model, course = released(name), EXPECTED["from_dicts"]
    model.retune = False

    def means():
        return [model.predict_one(backwards(x)) for x in RAW_INPUTS]

    assert_close(means(), course["0"]["predictions"][0])
    for x, target in zip(RAW_X, RAW_Y, strict=True):
        model.learn_one(backwards(x), target)
    assert cases.error(np.array(means()), RAW_INPUTS) < 0.06


def test_a_river_adapter_is_of_the_current_class():
    adapter = released("v1/river.pkl.gz")
    assert type(adapter) is type(cases.quick().as_river())
    assert adapter.clone().capacity == cases.CAPACITY
    assert_reads(adapter.regressor, EXPECTED["from_dicts"]["0"])


@pytest.mark.parametrize("name", both("one_target"))
def test_a_regressor_opens_without_64_bit_mode(name):
    with jax.enable_x64(False):
        actual = predictions(released(name), RAW_INPUTS)
    assert_allclose(actual, EXPECTED["one_target"]["0"]["predictions"], rtol=1e-6)


@pytest.mark.parametrize("name", both("unfitted"))
def test_an_unfitted_regressor(name):
    model = released(name)
    fresh = cases.quick(
        kernel=gp.kernels.RBF(cases.SCALE, 0.5), random_state=7, progress=True, half_life=None
    )
    assert repr(model) == repr(fresh)
    assert not hasattr(model, "kernel_")
    cases.assert_same_predictions(model.fit(cases.X, cases.y), fresh.fit(cases.X, cases.y))
    assert cases.error(model.predict(cases.X_TEST)) < 0.1


def test_a_pipeline():
    pipeline, (before, _) = released("v1/pipeline.pkl.gz"), EXPECTED["pipeline"]
    assert_close(cases.moments(pipeline, RAW_INPUTS), before)
    continued(pipeline[-1], pipeline[0].transform(RAW_X), RAW_Y)
    assert cases.error(pipeline.predict(cases.X_TEST)) < 0.05


def test_a_subclass_keeps_its_class_and_its_attribute():
    model = released("v1/subclass.pkl.gz")
    assert type(model) is SiteRegressor
    assert model.label() == "north: 150 rows"
    assert continued(model, RAW_X, RAW_Y).label() == "north: 290 rows"


def test_kernels():
    for name, kernel in released("v1/kernels.pkl.gz").items():
        gram = jax.jit(lambda kernel: kernel.gram(INPUTS, INPUTS))(kernel)
        assert_close(gram, EXPECTED["kernels"][name], name)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_learns_as_it_did(name):
    model = released("v1/models.pkl.gz")[name]
    assert_reads(updated(model, X[:50], y[:50])[0], EXPECTED["models"][name])


def test_models_keep_their_options():
    models = released("v1/models.pkl.gz")
    sogp, adaptive = models["sogp_options"], models["adaptive_options"].replace(capacity=6)
    pog = adaptive.model
    assert (type(sogp), type(adaptive), type(pog)) == (gp.SOGP, gp.Adaptive, gp.POG)
    assert (sogp.capacity, sogp.admission, sogp.cheap_updates) == (9, "published", False)
    assert (pog.capacity, pog.distance, pog.budget, pog.max_removals) == (6, "newest", "each", 2)
    assert (adaptive.every, adaptive.fixed, adaptive.learning_rate) == (25, ("variance",), 0.1)
    assert_allclose([sogp.noise_variance, sogp.novelty_tol], [0.2, 0.1])
    assert_allclose([pog.epsilon, pog.half_life, *pog.kernel.lengthscale], [0.3, 40, 1, 1.5])


def test_a_state_with_its_info():
    state, info = released("v1/update.pkl.gz")
    assert isinstance(info, gp.Info)
    for name, values in EXPECTED["info"].items():
        assert_array_equal(getattr(info, name), values)
    assert_goes_on(state, EXPECTED["update"])


def test_a_dictionary():
    dictionary, (state, _) = released("v1/dictionary.pkl.gz"), released("v1/update.pkl.gz")
    assert type(dictionary) is type(state.dictionary)
    for name, values in EXPECTED["dictionary"].items():
        assert_array_equal(getattr(dictionary, name), values)
        assert_array_equal(getattr(state.dictionary, name), values)


def test_a_history():
    history, expected = released("v1/history.pkl.gz"), EXPECTED["history"]
    assert_close(history.model.noise_variance, expected["noise"])
    assert_close(history.model.kernel.lengthscale, expected["lengthscale"])
    (line,) = gp.plot.history(history, Figure().subplots()).lines
    assert_array_equal(line.get_ydata(), expected["objective"])


def test_a_draw_is_the_same_function():
    assert_close(released("v1/draw.pkl.gz")(INPUTS), EXPECTED["draw"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_closely_spaced_points_keep_their_precision(dtype):
    with jax.enable_x64(dtype == "float64"):
        state = released(f"v1/close_{dtype}.pkl.gz")
        actual = predictions(state, 0.1 * INPUTS)
    assert actual.dtype == dtype
    # The weights are large and cancel, so the order of JAX's sums shows in their last digit.
    rounding = np.finfo(dtype).eps * np.abs(state._posterior.weights).sum()
    assert_allclose(actual[0], EXPECTED[f"close_{dtype}"][0], rtol=0, atol=max(rounding, 1e-7))
    assert_close(actual[1], EXPECTED[f"close_{dtype}"][1])


UNPICKLE = """
import gzip, json, pathlib, pickle, sys
import jax, numpy as np
jax.config.update("jax_enable_x64", True)
folder, inputs, row = json.load(sys.stdin)
def opened(name):
    return pickle.loads(gzip.decompress(pathlib.Path(folder, name + ".pkl.gz").read_bytes()))
assert "jaxgp_online" not in sys.modules
state, adapter, draw, history = map(opened, ["adaptive_sogp", "river", "draw", "history"])
import jaxgp_online as gp
moments = np.array(gp.predict(state, inputs, noise=True))
print(json.dumps([moments.tolist(), adapter.predict_one(row), history.objective.tolist()]))
"""


def test_pickles_open_in_a_process_that_has_not_imported_the_package():
    given = json.dumps([str(V1), INPUTS.tolist(), backwards(RAW_INPUTS[0])])
    printed = subprocess.check_output([sys.executable, "-c", UNPICKLE], input=given, text=True)
    moments, mean, objective = json.loads(printed)
    assert_close(moments, EXPECTED["adaptive_sogp"]["0"]["predictions"])
    assert_close(mean, EXPECTED["from_dicts"]["0"]["predictions"][0][0])
    assert objective == EXPECTED["history"]["objective"]


def later(name, suffix):
    loaded = released(f"{name}.{suffix}")
    return getattr(loaded, "classifier", loaded)  # one pickle is of river's adapter


@pytest.mark.parametrize("suffix", ["gp", "pkl.gz"])
@pytest.mark.parametrize("name", LATER)
def test_a_later_version_reads_as_it_did_also_once_saved_again(name, suffix, tmp_path):
    gp.save(tmp_path / "again", loaded := later(name, suffix))
    for each in (loaded, gp.load(tmp_path / "again")):
        actual = readings(each, LATER[name]["X"])
        for key, values in LATER[name]["readings"].items():
            if key == "predictions" and isinstance(each, gp.OnlineGPRegressor):
                assert_close(actual[key][0], values[0], "means")
                assert_allclose(np.log(actual[key][1] / values[1]), 0, atol=1)  # derived anew
            elif key == "predictions" and isinstance(each, gp.OnlineGPClassifier):
                assert_allclose(actual[key], values, atol=0.2)  # derived anew
            else:
                assert_close(actual[key], values, key)


@pytest.mark.parametrize("name", ["uneven_noise", "restarted", "fading", "pog", "two_classes"])
@pytest.mark.parametrize("folder", ["v2", "v3"])
def test_a_later_version_goes_on_learning_and_tuning(folder, name):
    model, rng = later(f"{folder}/{name}", "gp"), np.random.default_rng(1)
    inputs, before = rng.uniform(-2, 2, (500, 2)), model.n_samples_seen_
    f = np.sin(inputs[:, 0]) * (-1 if name in ("restarted", "fading") else 1)
    noise = np.where(inputs[:, 1] > 0, 0.5, 0.02) if name in ("uneven_noise", "pog") else 0.05
    targets = f + noise * rng.normal(size=500)
    f, targets = (inputs[:, 1] > 0,) * 2 if name == "two_classes" else (f, targets)
    model.partial_fit(inputs[:300], targets[:300]).tune()
    assert model.n_samples_seen_ == before + 300
    assert model.score(inputs[300:], f[300:]) > 0.9


def test_a_model_of_version_3_finds_its_zone_from_its_rows():
    model, local = later("v3/zoned", "gp"), LATER["v3/zoned"]["X"]
    in_utc = {"when": pd.to_datetime(local["when"], utc=True)}
    assert_array_equal(model.predict(in_utc), model.predict(local))
