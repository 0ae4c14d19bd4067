"""The library inside a user's `jit` or export, and under a user's compiler flags."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import MODELS, stream, updated
from regressor_cases import X_TEST, X, assert_same_predictions, moments, quick, y

import jaxgp_online as gp

INPUTS = X_TEST[:8]


def pending():
    """A regressor whose last 22 rows no prediction has yet drawn in."""
    return quick().fit(X, y)


def mean_and_deviation(function, inputs):
    mean, variance = function(inputs)
    return mean, variance**0.5


UNDER_JIT = {
    "predict_function": lambda model, x: mean_and_deviation(model.predict_function(), x),
    "predict-concrete": lambda model, x: model.predict(INPUTS),
    "predict-concrete-std": lambda model, x: model.predict(INPUTS, return_std=True),
    "predict-traced": lambda model, x: model.predict(x),
    "predict-traced-std": lambda model, x: model.predict(x, return_std=True),
    "predict_one": lambda model, x: [model.predict_one(row) for row in INPUTS],
    "predict_one-std": lambda model, x: model.predict_one(INPUTS[0], return_std=True),
}


@pytest.mark.parametrize("call", UNDER_JIT.values(), ids=UNDER_JIT)
def test_a_regressor_predicts_inside_a_jit_and_is_whole_afterwards(call):
    model, twin = pending(), pending()
    assert_allclose(jax.jit(lambda x: call(model, x))(INPUTS), call(twin, INPUTS), rtol=1e-6)

    assert_same_predictions(model, twin)
    assert_allclose(model.predict_one(INPUTS[0]), twin.predict_one(INPUTS[0]))
    assert_same_predictions(model.partial_fit(X, y), twin.partial_fit(X, y))


@pytest.mark.parametrize("name", ["predict_function", "predict-concrete-std", "predict-traced-std"])
def test_a_regressor_predicts_inside_a_float32_jit(name):
    model, (mean, std) = pending(), moments(pending(), INPUTS)
    with jax.enable_x64(False):
        rough_mean, rough_std = jax.device_get(jax.jit(lambda x: UNDER_JIT[name](model, x))(INPUTS))
    assert_allclose((rough_mean - mean) / std, 0, atol=0.1)
    assert_allclose(rough_std, std, rtol=0.1)
    assert_same_predictions(model, pending())


def test_a_call_that_fails_inside_a_jit_leaves_the_regressor_whole():
    model = pending()
    with pytest.raises(ValueError, match=r"\b3\b"):
        jax.jit(lambda x: model.predict_function()(x))(np.ones((8, 3)))
    assert_same_predictions(model, pending())


def learnt():
    return updated(MODELS["sogp"], *stream())[0]


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: jax.tree_util.Partial(gp.predict, learnt()), stream(600, seed=1)[0]),
        (lambda: gp.sample(learnt(), jax.random.key(0)), stream(600, seed=1)[0]),
        (lambda: pending().predict_function(), np.tile(X_TEST, (2, 1))),
    ],
    ids=["predict", "sample", "predict_function"],
)
def test_an_export_takes_any_number_of_rows(make, inputs):
    function = make()
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), np.float64)
    exported = jax.export.export(jax.jit(lambda x: function(x)))(rows)
    # Two rows of two inputs must not be taken for a single point.
    for part in (inputs[:2], inputs):
        assert_allclose(exported.call(part), function(part), rtol=1e-6, atol=1e-9)


UPDATE = """
import jaxgp_online as gp
state, _ = gp.update(gp.init(gp.ExactGP(gp.kernels.RBF(), capacity=2), 1), [0.0], [1.1])
print(gp.predict(state, [0.0])[0][0])
"""


def test_update_keeps_the_passes_that_the_user_disabled(tmp_path):
    passes = ["cse", "zero_sized_hlo_elimination"]
    flags = f"--xla_disable_hlo_passes={','.join(passes)} --xla_dump_to=dump"
    # A cached program is not compiled, and so not dumped.
    env = os.environ | {"XLA_FLAGS": flags, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    printed = subprocess.check_output([sys.executable, "-c", UPDATE], env=env, cwd=tmp_path)
    assert float(printed) == pytest.approx(1.0, rel=1e-4)

    options = {path.name: path.read_text() for path in tmp_path.glob("dump/*.debug_options")}
    assert options
    for name in passes:
        line = f'xla_disable_hlo_passes: "{name}"'
        assert [program for program, text in options.items() if line not in text] == []
