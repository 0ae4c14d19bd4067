"""Bad arguments fail at once, with a message that names the cause."""

import jax
import numpy as np
import pytest
from oracles import CAPACITY, MODELS, stream

import jaxgp_online as gp
from jaxgp_online import kernels as k

SOGP = MODELS["sogp"]
X, y = np.ones((4, 2)), np.ones(4)


class NoFormula(k.Kernel):
    pass


class Unsummed(k.Kernel):
    def formula(self, x1, x2):
        return x1 * x2


class Labelled(k.RBF):
    label: str

    def __init__(self, name):
        super().__init__()
        self.label = name


def start(kernel):
    return gp.init(gp.SOGP(kernel), 2)


def state():
    return gp.init(SOGP, 2)


def cases(*rows):
    return pytest.mark.parametrize(("call", "message"), rows, ids=[row[1] for row in rows])


@cases(
    (lambda: k.RBF(0.0), "lengthscale must be positive"),
    (lambda: k.RBF([1.0, np.nan]), "lengthscale must be positive and finite"),
    (lambda: k.RBF(np.ones((2, 2))), "lengthscale must be a number, or one number per input"),
    (lambda: k.RBF(variance=[1.0, 2.0]), "variance must be a single number"),
    (lambda: k.Periodic(period=-1), "period must be positive"),
    (lambda: k.RationalQuadratic(alpha=0), "alpha must be positive"),
    (lambda: k.Linear(origin=np.inf), "origin must be finite"),
    (lambda: k.RBF(active_dims=[0, 0]), "active_dims must list distinct columns"),
    (lambda: k.RBF(active_dims=-1), "active_dims must be at least 0"),
    (lambda: k.RBF().replace(variance=-1), "variance must be positive"),
    (lambda: k.RBF()(X, X), "For many points, use `kernel.gram"),
    (lambda: k.RBF().gram(X, X.T), "`gram` takes shapes"),
    (lambda: gp.SOGP(k.RBF(), 0.0), "noise_variance must be positive"),
    (lambda: gp.POG(k.RBF(), capacity=0), "capacity must be at least 1"),
    (lambda: gp.ExactGP(k.RBF(), capacity=10_001), "capacity must be at most 10000"),
    (lambda: gp.SOGP(k.RBF(), admission="eager"), "admission must be one of 'cautious'"),
    (lambda: gp.SOGP(k.RBF(), novelty_tol=-1), "novelty_tol must be zero or positive"),
    (lambda: gp.SOGP(k.RBF(), half_life=0), "half_life must be positive"),
    (lambda: gp.POG(k.RBF(), epsilon=-0.1), "epsilon must be zero or positive"),
    (lambda: gp.POG(k.RBF(), distance="kl"), "distance must be one of 'process'"),
    (lambda: gp.POG(k.RBF(), budget="all"), "budget must be one of 'total'"),
    (lambda: gp.POG(k.RBF(), max_removals=0), "max_removals must be at least 1"),
    (lambda: gp.init(SOGP, 0), "num_features must be at least 1"),
    (lambda: gp.init(SOGP, 2, np.float16), "dtype must be float32 or float64"),
    (lambda: start(k.RBF([1, 2, 3])), "3 values of lengthscale but acts on 2 inputs"),
    (lambda: start(k.RBF(active_dims=2)), "needs at least 3 inputs, but there are 2"),
    (lambda: start(Unsummed()), "Sum over the inputs in its formula"),
    (lambda: gp.init(SOGP, dictionary=np.ones((51, 2))), "51 points, .* capacity=50"),
    (lambda: gp.init(SOGP, 3, dictionary=X), "dictionary has 2 inputs, but num_features=3"),
    (lambda: gp.init(SOGP, dictionary=X * np.nan), "dictionary holds NaN"),
    (lambda: gp.init(MODELS["pog"], dictionary=X), "Only SOGP can start from a dictionary"),
    (lambda: gp.update(state(), X.T, y), r"X must have shape \(rows, 2\)"),
    (lambda: gp.update(state(), X, y[:3]), "one target for each of the 4 row"),
    (lambda: gp.update(state(), X, X), "set by `init"),
    (lambda: gp.update(state(), [[1, 2], [3]], y[:2]), "X must be a rectangular array"),
    (lambda: gp.step(state(), (X, y)), "For several rows, use `update`"),
    (lambda: gp.predict(state(), X[0]), "For a single point"),
    (lambda: jax.jit(gp.predict)(state(), X.T), "made for 2 input"),
    (lambda: gp.predict(jax.tree.map(lambda a: np.stack([a, a]), state()), X), "batch of states"),
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@cases(
    (lambda: k.RBF("long"), "lengthscale must be a number"),
    (lambda: k.RBF(np.array([1 + 1j])), "lengthscale must be a number, or one number per input"),
    (lambda: k.RBF() * 2.0, r"got 2.0. For a number, use `kernels.Constant"),
    (lambda: 3.0 * k.RBF(), r"got 3.0. For a number, use `kernels.Constant"),
    (lambda: 1 + k.RBF(), r"got 1. For a number, use `kernels.Constant"),
    (lambda: k.RBF().replace(scale=1), "no argument 'scale'; `replace` takes lengthscale"),
    (lambda: Labelled("a").replace(name="b"), "cannot read back the argument 'name'"),
    (lambda: gp.SOGP(k.RBF), "kernel must be a kernel object"),
    (lambda: gp.SOGP(k.RBF(), capacity=2.5), "capacity must be a whole number"),
    (lambda: gp.SOGP(k.RBF(), cheap_updates="no"), "cheap_updates must be True or False"),
    (lambda: gp.SOGP(k.RBF(), 0.1, 200), "positional argument"),
    (lambda: gp.init(k.RBF(), 2), "Expected a model"),
    (lambda: gp.init(SOGP), "needs the number of inputs"),
    (lambda: start(Labelled("a")), r"equinox.field\(static=True\)"),
    (lambda: gp.update(SOGP, X, y), "Expected a state, but got SOGP"),
    (lambda: gp.predict((state(), None), X), r"return \(state, info\)"),
    (lambda: gp.step(state(), X[0]), "takes the row as a pair"),
    (lambda: gp.update(state(), X.astype(str), y), "X must hold real numbers"),
    (lambda: gp.update(state(), X, y + 1j), "y must hold real numbers"),
    (lambda: gp.sample(state(), 0), "key must be a JAX key"),
    (lambda: gp.sample(state(), np.int64(0)), "key must be a JAX key such as"),
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_kernel_needs_a_formula():
    with pytest.raises(NotImplementedError, match="NoFormula must define `formula"):
        start(NoFormula())


def test_float64_needs_the_64_bit_mode():
    wide = state()
    with jax.enable_x64(False):
        for call in (lambda: gp.init(SOGP, 2, np.float64), lambda: gp.predict(wide, X)):
            with pytest.raises(ValueError, match="jax_enable_x64"):
                call()


@pytest.mark.parametrize(
    "kernel",
    [
        *(k.RBF, k.Matern12, k.Matern32, k.Matern52, k.RationalQuadratic),
        *(k.Periodic, k.Linear, k.Constant, k.Sum, k.Product),
    ],
)
def test_a_misspelt_argument_names_the_kernel_that_was_called(kernel):
    parts = (k.RBF(), k.RBF()) if kernel in (k.Sum, k.Product) else ()
    with pytest.raises(TypeError, match=rf"\b{kernel.__name__}\b.*lenghtscale"):
        kernel(*parts, lenghtscale=1)


def test_a_full_exact_gp_refuses_rows_and_can_be_given_room():
    X, y = stream(CAPACITY + 3)
    empty = gp.init(MODELS["exact"], 2)
    full, _ = gp.update(empty, X[3:], y[3:])
    for call, lost in [
        (lambda: gp.update(empty, X, y), 3),
        (lambda: gp.step(full, (X[0], y[0])), 1),
        (lambda: gp.merge([full, full]), CAPACITY),
    ]:
        with pytest.raises(ValueError, match=f"capacity={CAPACITY} rows, so {lost} would be lost"):
            call()
    assert gp.update(full, X[:1], [np.nan])[0].num_seen == CAPACITY
    roomy = gp.rebase(full, full.model.replace(capacity=CAPACITY + 3))
    assert gp.update(roomy, X[:3], y[:3])[0].num_seen == CAPACITY + 3
