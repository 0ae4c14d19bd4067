import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_trees_close, condition
from sklearn.gaussian_process import kernels as sk

import jaxgp_online as gp
from jaxgp_online import kernels as k

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(30, 3)), RNG.normal(size=(5, 3))
SCALES = [0.5, 1.0, 2.0]
MATRIX = np.array([[0.3, -1.0], [0.8, 0.2], [-0.5, 0.6]])


def on_columns(kernel, *columns):
    return lambda A, B: kernel(A[:, columns], B[:, columns])


def periodic_product(A, B):
    factors = [on_columns(sk.ExpSineSquared(SCALES[d], d + 2.0), d)(A, B) for d in range(3)]
    return 1.3 * np.prod(factors, axis=0)


def cauchy(x1, x2, log_lengthscale):
    return 1 / (1 + jnp.sum((x1 - x2) ** 2) / (2 * jnp.exp(2 * log_lengthscale)))


class ByFormula(k.Kernel):
    log_lengthscale: jax.Array

    def formula(self, x1, x2):
        return cauchy(x1, x2, self.log_lengthscale)


class ByCall(k.Kernel):
    log_lengthscale: jax.Array

    def __call__(self, x1, x2):
        return cauchy(x1, x2, self.log_lengthscale)


class WithInit(ByFormula):
    def __init__(self, lengthscale):
        self.log_lengthscale = np.log(lengthscale)


class FromRBF(k.RBF):
    def formula(self, x1, x2):
        return cauchy(x1, x2, self.log_lengthscale)


class CauchyMixin:
    def formula(self, x1, x2):
        return cauchy(x1, x2, self.log_lengthscale)


class FromMixin(CauchyMixin, k.RBF):
    pass


CAUCHY = sk.RationalQuadratic(2.0, alpha=1.0)
OWN = [ByFormula(np.log(2)), ByCall(np.log(2)), WithInit(2.0), FromRBF(2.0), FromMixin(2.0)]
CASES = {
    "RBF": (k.RBF(SCALES, 1.3), 1.3 * sk.RBF(SCALES)),
    "Matern12": (k.Matern12(SCALES, 1.3), 1.3 * sk.Matern(SCALES, nu=0.5)),
    "Matern32": (k.Matern32(0.8), sk.Matern(0.8, nu=1.5)),
    "Matern52": (k.Matern52(SCALES), sk.Matern(SCALES, nu=2.5)),
    "RationalQuadratic": (k.RationalQuadratic(0.8, 2, 0.6), 2 * sk.RationalQuadratic(0.8, 0.6)),
    "Periodic": (k.Periodic(SCALES, 1.3, [2, 3, 4]), periodic_product),
    "Linear": (k.Linear(2.0) + k.Constant(9.0), 2 * sk.DotProduct(0.0) + 9),
    "Linear-origin": (k.Linear(SCALES, origin=1.0), lambda A, B: (A - 1) * SCALES @ (B - 1).T),
    "nested": ((k.RBF() + k.Matern32()) * k.RBF(3.0), (sk.RBF() + sk.Matern()) * sk.RBF(3.0)),
    "active_dims": (k.RBF([1, 2], active_dims=[2, 0]), on_columns(sk.RBF([1, 2]), 2, 0)),
    "active_dims-nested": (
        k.Sum(k.RBF(active_dims=np.array(0)), k.Constant(), active_dims=[2, 1]),
        on_columns(sk.RBF() + 1, 2),
    ),
    "Projected": (
        k.Projected(k.Matern32([1.0, 2.0]), MATRIX[1:], active_dims=[2, 0]),
        on_columns(lambda A, B: sk.Matern([1, 2])(A @ MATRIX[1:], B @ MATRIX[1:]), 2, 0),
    ),
    "own-active_dims": (ByFormula(np.log(2), active_dims=1), on_columns(CAUCHY, 1)),
    **{type(kernel).__name__: (kernel, CAUCHY) for kernel in OWN},
}


@pytest.mark.parametrize("name", CASES)
def test_values_match_scikit_learn_and_are_positive_semi_definite(name):
    kernel, reference = CASES[name]
    evaluate = jax.jit(lambda kernel, A, B: (kernel.gram(A, B), kernel(A[0], B[1])))
    both = np.concatenate([A, B])
    gram, value = jax.device_get(evaluate(kernel, both, both))

    assert_allclose(gram, reference(both, both), atol=1e-12)
    assert value.shape == ()
    assert_allclose(value, gram[0, 1], atol=1e-12)
    assert np.linalg.eigvalsh(gram).min() > -1e-10


def test_many_inputs():
    wide = RNG.normal(size=(4, 40))
    gram = jax.jit(lambda X: k.RBF(5.0).gram(X, X[:3]))(wide)
    assert_allclose(gram, sk.RBF(5.0)(wide, wide[:3]))


def test_points_may_be_scalars_lists_or_unsigned():
    expected = np.exp(-2)
    for points in [(1, 3), ([1], [3.0]), (np.uint8([1]), np.uint8([3]))]:
        assert_allclose(k.RBF()(*points), expected)


def test_hyperparameter_gradients_match_scikit_learn():
    jacobian = jax.jit(jax.jacfwd(lambda kernel: kernel.gram(A, A)))(k.Matern52(SCALES, 1.3))
    _, expected = (1.3 * sk.Matern(SCALES, nu=2.5))(A, eval_gradient=True)
    assert_allclose(jacobian.log_variance, expected[..., 0], atol=1e-12)
    assert_allclose(jacobian.log_lengthscale, expected[..., 1:], atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "curvature"),
    [
        (k.RBF(), -1),
        (k.Matern12(), None),  # it has a kink
        (k.Matern32(), -3),
        (k.Matern52(), -5 / 3),
        (k.RationalQuadratic(alpha=0.3), -1),
        (k.Periodic(), -4 * np.pi**2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_derivatives_at_zero_distance(kernel, curvature):
    def twice(x):
        return kernel(x, B[0]) + kernel.gram(jnp.stack([B[1], x]), B)[1, 0]

    gradient, hessian = jax.jit(lambda x: (jax.grad(twice)(x), jax.hessian(twice)(x)))(B[0])
    assert_allclose(gradient, 0, atol=1e-12)
    assert np.isfinite(hessian).all()
    if curvature is not None:
        assert_allclose(hessian, 2 * curvature * np.eye(3), atol=1e-10)


def test_own_kernels_can_be_streamed():
    kernel = OWN[0] + OWN[1] * OWN[2] + OWN[3] * OWN[4]
    state, _ = jax.lax.scan(gp.step, gp.init(gp.ExactGP(kernel, capacity=30), 3), (A, A[:, 0]))
    K = (CAUCHY + 2 * CAUCHY**2)(np.concatenate([A, B]))
    expected = condition(K, 0.1, A[:, 0], np.arange(30), np.arange(30, 35))
    assert_trees_close(gp.predict(state, B, full_cov=True), expected)


def test_hyperparameters_are_logs_that_read_in_natural_units():
    kernel = k.Periodic([1.0, 2.0], 3.0, 4.0)
    assert_allclose([*kernel.lengthscale, kernel.variance, kernel.period], [1, 2, 3, 4])
    assert_allclose(np.sort(np.hstack(jax.tree.leaves(kernel))), np.log([1, 2, 3, 4]))
    assert repr(kernel) == "Periodic(lengthscale=[1, 2], variance=3, period=4)"


def test_replace_changes_only_what_is_named():
    kernel = k.RationalQuadratic([0.3, 0.7], 1.1, 2.0, active_dims=[0, 2])
    expected = k.RationalQuadratic([0.3, 0.7], 1.1, 5.0, active_dims=[0, 2])
    assert eqx.tree_equal(kernel.replace(alpha=5.0), expected)
    assert eqx.tree_equal((kernel + k.RBF()).replace(left=expected), expected + k.RBF())
    assert all(eqx.tree_equal(kernel.replace(), kernel) for kernel, _ in CASES.values())


def test_replace_works_on_own_kernels():
    assert WithInit(2.0).replace(lengthscale=3.0).log_lengthscale == np.log(3.0)
    assert ByFormula(0.0, active_dims=1).replace(log_lengthscale=1.0).active_dims == (1,)
