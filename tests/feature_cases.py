"""Models with weights, means, networks, outputs and likelihoods, and dense oracles for them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from oracles import gram, surface
from scipy import special, stats

import jaxgp_online as gp

CAPACITY, NOISE, ROWS = 12, 0.05, 230
_rng = np.random.default_rng(0)
X, X_TEST = _rng.uniform(-3, 3, (ROWS, 2)), _rng.uniform(-3, 3, (5, 2))
WEIGHTS = np.exp(_rng.normal(size=ROWS))
_f, _errors = surface(X), NOISE**0.5 * _rng.normal(size=(2, ROWS))
METHODS = {"sogp": gp.SOGP, "pog": gp.POG, "exact": gp.ExactGP}


class Exponential(gp.likelihoods.Likelihood):
    """A waiting time, whose mean is exp(f + shift)."""

    shift: float

    def log_prob(self, y, f, noise):
        return -(f + self.shift) - y * jnp.exp(-(f + self.shift))

    def moments(self, mean, variance, noise):
        first = jnp.exp(mean + self.shift + variance / 2)
        return first, first**2 * (2 * jnp.exp(variance) - 1)

    def supports(self, y):
        return y >= 0


def tanh(x):
    """JAX's own does not pickle, nor does equinox's default final activation."""
    return jnp.tanh(x)


def identity(x):
    return x


def network(seed=0, outputs=2):
    return eqx.nn.MLP(2, outputs, 4, 1, tanh, identity, key=jax.random.key(seed))


LIKELIHOODS = {
    "student": gp.likelihoods.StudentT(),
    "bernoulli": gp.likelihoods.Bernoulli(),
    "poisson": gp.likelihoods.Poisson(),
    "own": Exponential(0.3),
}
LOG_PROBS = {
    "student": lambda y, f, noise: stats.t.logpdf(y, 4, f, noise**0.5),
    "bernoulli": lambda y, f, noise: special.log_ndtr((2 * y - 1) * f),
    "poisson": lambda y, f, noise: y * f - np.exp(f) - special.gammaln(y + 1),
    "own": lambda y, f, noise: stats.expon.logpdf(y, scale=np.exp(f + 0.3)),
}
TARGETS = {
    "gaussian": np.column_stack([_f + X[:, 0], 2 - _f]) + _errors.T,
    "student": np.where(np.arange(ROWS) % 9 == 4, 15.0, _f + _errors[0]),
    "bernoulli": (2 * _f + _rng.normal(size=ROWS) > 0) * 1.0,
    "poisson": _rng.poisson(np.exp(1 + _f)) * 1.0,
    "own": _rng.exponential(np.exp(_f)),
}
# Each compiles anew, so the Gaussian ones hold every other feature at once.
CASES = [
    *((method, "gaussian") for method in METHODS),
    *(("sogp", kind) for kind in LIKELIHOODS),
    ("pog", "student"),
    ("exact", "poisson"),
]


def model(method, kind, **options):
    if kind == "gaussian":
        kernel = gp.kernels.Transformed(gp.kernels.Matern32(0.3), network()) + gp.kernels.RBF()
        parts = {"kernel": kernel, "mean": gp.means.Linear([[0.5, 0], [0.1, -0.2]], [0, 1.5])}
    else:
        parts = {"kernel": gp.kernels.RBF(1.2), "mean": gp.means.Constant(0.2)}
        parts["likelihood"] = LIKELIHOODS[kind]
    return METHODS[method](**parts, noise_variance=NOISE, **{"capacity": CAPACITY} | options)


def start(model, dtype=None):
    return gp.init(model, 2, dtype, num_outputs=2 if model.likelihood is None else None)


def rows(kind, chosen=slice(None)):
    return X[chosen], TARGETS[kind][chosen], WEIGHTS[chosen]


def dense(model, inputs, targets, weights, queries=X_TEST):
    """The mean and covariance at `queries`, and the log marginal likelihood, in closed form."""
    K, count = gram(model.kernel, inputs, queries), len(inputs)
    prior = np.concatenate([inputs, queries]) @ np.asarray(model.mean.weights).T + model.mean.bias
    A = K[:count, :count] + np.diag(float(model.noise_variance) / weights)
    centred, cross = targets - prior[:count], K[count:, :count]
    return (
        prior[count:] + cross @ np.linalg.solve(A, centred),
        K[count:, count:] - cross @ np.linalg.solve(A, cross.T),
        stats.multivariate_normal(cov=A).logpdf(centred.T).sum(),
    )


def integrated(log_prob, y, mean, variance, noise):
    """The log normaliser, mean and variance of p(y | f) N(f), on a fine grid that zooms in."""
    low, high = mean + variance**0.5 * np.array([-60, 60])
    for _ in range(2):
        f = np.linspace(low, high, 100_001)
        with np.errstate(over="ignore"):
            heights = log_prob(y, f, noise) + stats.norm.logpdf(f, mean, variance**0.5)
        low, high = f[heights > heights.max() - 40][[0, -1]] + (f[1] - f[0]) * np.array([-1, 1])
    shares = special.softmax(heights)
    centre = shares @ f
    return special.logsumexp(heights) + np.log(f[1] - f[0]), centre, shares @ (f - centre) ** 2


def filtered(model, kind, inputs, targets):
    """Dense moment matching, a row at a time: the moments at X_TEST, and each log density."""
    covariance = gram(model.kernel, inputs, X_TEST)
    mean, densities = np.full(len(covariance), float(model.mean.value)), []
    for row, y in enumerate(targets):
        before = covariance[row, row]
        density, centre, after = integrated(LOG_PROBS[kind], y, mean[row], before, NOISE)
        if kind == "student":  # the variance falls by at least a tenth of the mean's gain
            after = min(after, before * (1 - 0.1 * (centre - mean[row]) / (y - mean[row])))
        gain = covariance[row] / before
        mean = mean + gain * (centre - mean[row])
        covariance = covariance - np.outer(gain, gain) * (before - after)
        densities.append(density)
    return mean[len(inputs) :], np.diag(covariance)[len(inputs) :], np.array(densities)
