"""Each verb and objective lowers for CUDA, in float32, with no call back to the host.

Lowering needs no GPU. `make gpu` runs the core's tests on one.
"""

import functools
import re

import jax
import numpy as np
import pytest

import jaxgp_online as gp
from jaxgp_online import kernels as k

X, y = np.ones((9, 2), np.float32), np.ones(9, np.float32)
KERNEL = k.Projected(k.Matern52(), np.eye(2)) * k.Coregion(2, active_dims=1)
MODELS = {
    "sogp": gp.SOGP(KERNEL, capacity=4),
    "pog": gp.POG(k.RBF(), capacity=4, epsilon=0.1, likelihood=gp.likelihoods.StudentT()),
    "exact": gp.ExactGP(k.RBF(), capacity=4),
    "adaptive": gp.Adaptive(gp.SOGP(k.RBF(), capacity=4)),
    "fading": gp.SOGP(k.RBF(), capacity=4, half_life=50, likelihood=gp.likelihoods.Poisson()),
    "space": gp.StateSpaceGP(k.Matern32() + k.Periodic(), space=k.RBF(), sites=[0.0, 1.0]),
}
# Calls into CUDA's libraries, and marks for the compiler.
ON_DEVICE = re.compile(
    r"cu(solver|blas|sparse)?_\w+|mhlo\.topk|stablehlo\.\w+|Sharding|xla\.sdy\.\w+"
)


def fit(state, X, y, key):
    options = {"steps": 2, "batch_size": 5, "train_dictionary": True}
    return gp.fit(state.model, X, y, gp.objectives.variational, **options)


def scored(name, state, X, y, key):
    return getattr(gp.acquisitions, name)(state, X)


def objective(name, state, X, y, key):
    return getattr(gp.objectives, name)(state.model, X, y)


def gradient(name, state, X, y, key):
    return jax.grad(getattr(gp.objectives, name))(state.model, X, y)


VERBS = {
    "init": lambda state, X, y, key: gp.init(state.model, dtype=X.dtype, dictionary=X[:3]),
    "step": lambda state, X, y, key: gp.step(state, (X[0], y[0])),
    "update": lambda state, X, y, key: gp.update(state, X, y),
    "predict": lambda state, X, y, key: gp.predict(state, X, full_cov=True),
    "sample": lambda state, X, y, key: gp.sample(state, key)(X),
    "absorb": lambda state, X, y, key: gp.absorb(state, X, y),
    "merge": lambda state, X, y, key: gp.merge([state, state]),
    "rebase": lambda state, X, y, key: gp.rebase(state, state.model.replace(capacity=3)),
    "smooth": lambda state, X, y, key: gp.smooth(state.model, X, y),
    "suggest": lambda state, X, y, key: gp.suggest(state, key, X[:2], count=2),
    "fit": fit,
}
CALLS = {
    **VERBS,
    **{name: functools.partial(scored, name) for name in gp.acquisitions.__all__},
    **{name: functools.partial(objective, name) for name in gp.objectives.__all__},
    **{f"grad-{name}": functools.partial(gradient, name) for name in gp.objectives.__all__},
    "fleet": lambda state, X, y, key: jax.vmap(gp.update, (None, None, 1))(state, X, X),
    "uncertain": lambda state, X, y, key: gp.predict(state, X, input_covariance=X[:2]),
    "gradients": lambda state, X, y, key: gp.update(state, X, y, gradients=X),
}
FAST = [
    *(("sogp", name) for name in VERBS if name != "smooth"),
    *(("sogp", name) for name in (*gp.acquisitions.__all__, *gp.objectives.__all__)),
    ("space", "smooth"),
]
SLOW = [
    *(("sogp", name) for name in CALLS if name.startswith("grad") or name == "uncertain"),
    *((model, name) for model in MODELS for name in ("update", "fleet", "predict")),
    *((model, "grad-prequential") for model in ("pog", "exact", "fading", "space")),
    *((model, name) for model in ("pog", "exact") for name in ("merge", "rebase", "suggest")),
]


def custom_calls(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    return set(re.findall(r"custom_call @([\w.]+)", exported.mlir_module()))


@pytest.fixture(scope="module", autouse=True)
def accelerator():
    """The library's own choices for a GPU, with none of their traces left for other tests."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()


@functools.cache
def shapes(model):
    return jax.eval_shape(lambda: gp.init(MODELS[model], 2, np.float32))


@pytest.mark.parametrize(
    ("model", "name"),
    [*FAST, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW if case not in FAST)],
)
def test_it_lowers_for_cuda_with_no_host_callback(model, name):
    def leaves(*arguments):
        return jax.tree.leaves(CALLS[name](*arguments))

    calls = custom_calls(leaves, shapes(model), X, y, jax.random.key(0))
    assert [call for call in calls if not ON_DEVICE.fullmatch(call)] == []


def test_a_host_callback_would_be_caught():
    """Exporting refuses one; without a GPU, already for want of a backend to call back from."""
    with pytest.raises((NotImplementedError, ValueError), match=r"host_callbacks|platform"):
        custom_calls(lambda y: jax.pure_callback(np.sin, y, y), y)


def test_no_verb_is_left_out():
    verbs = {name for name in gp.__all__ if name.islower() and callable(getattr(gp, name))}
    assert verbs - {"save", "load"} == set(VERBS)
