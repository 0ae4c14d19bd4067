"""Plain NumPy methods that share no algebra with the library, and the cases run against them."""

import re

import jax
import numpy as np

import jaxgp_online as gp

_gram = jax.jit(lambda kernel, X: kernel.gram(X, X))


def gram(kernel, *point_sets):
    """The Gram matrix of all the points together. Kernels have their own tests."""
    X = np.concatenate([np.asarray(X, float).reshape(len(X), -1) for X in point_sets])
    padded = np.pad(X, ((0, -len(X) % 128), (0, 0)), mode="edge")  # few shapes, few compilations
    return np.array(_gram(kernel, padded))[: len(X), : len(X)]


def condition(K, noise, y, seen, wanted):
    """The mean and covariance at the indices `wanted`, given the targets at the indices `seen`."""
    cross = K[np.ix_(wanted, seen)]
    smoother = np.linalg.solve(K[np.ix_(seen, seen)] + noise * np.eye(len(seen)), cross.T).T
    return smoother @ np.asarray(y)[seen], K[np.ix_(wanted, wanted)] - smoother @ cross.T


def dense_posterior(kernel, noise, X, y, X_test):
    """The exact GP's mean and covariance of the function at `X_test`."""
    K = gram(kernel, X, X_test)
    return condition(K, noise, y, np.arange(len(X)), np.arange(len(X), len(K)))


def dense_log_likelihood(kernel, noise, X, y):
    """The exact GP's log marginal likelihood, summed over the rows."""
    y, covariance = np.asarray(y), gram(kernel, X) + noise * np.eye(len(X))
    fit = y @ np.linalg.solve(covariance, y)
    return -0.5 * (fit + np.linalg.slogdet(2 * np.pi * covariance)[1])


def hellinger(first, second):
    """The Hellinger distance between two multivariate Gaussians, each a (mean, covariance)."""
    gap, pooled = first[0] - second[0], (first[1] + second[1]) / 2
    a, b, both = (np.linalg.slogdet(matrix)[1] for matrix in (first[1], second[1], pooled))
    log_overlap = (a + b) / 4 - both / 2 - gap @ np.linalg.solve(pooled, gap) / 8
    return np.sqrt(max(-np.expm1(log_overlap), 0))


def brute_force_pog(model, X, y):
    """The rows that POG keeps and its order after each row, refitting for every candidate."""
    K, noise = gram(model.kernel, X), model.noise_variance

    def law(seen, kept, newest):
        if model.distance == "process":
            return condition(K, noise, y, seen, kept)
        mean, covariance = condition(K, noise, y, seen, [newest])
        return mean, covariance + noise

    kept, sizes = [], []
    for row in range(len(y)):
        kept.append(row)
        epsilon = model.epsilon(row + 1) if callable(model.epsilon) else model.epsilon
        spent, removals = 0.0, 0
        while len(kept) > 1 and removals != model.max_removals:
            forced = len(kept) > model.capacity
            if epsilon == 0 and not forced:
                break
            whole = law(kept, kept, row)
            distances = [
                hellinger(whole, law([i for i in kept if i != j], kept, row)) for j in kept
            ]
            spent = min(distances) + (spent if model.budget == "total" else 0)
            if spent > epsilon and not forced:
                break
            del kept[np.argmin(distances)]
            removals += 1
        sizes.append(len(kept))
    return kept, sizes


def textbook_sogp(model, X, y, X_test):
    """Csato and Opper's recursions in alpha, C and Q = K^-1: (kept rows, mean, covariance)."""
    K, noise = gram(model.kernel, X, X_test), model.noise_variance
    tolerance = 1e-9 if model.novelty_tol is None else model.novelty_tol
    period = None if model.half_life is None else np.clip(int(model.half_life / 10), 1, 32)
    kept, alpha, C, Q = [], np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0))
    for row, target in enumerate(y):
        k = K[kept, row]
        residual, projection = target - alpha @ k, Q @ k
        novelty, variance = K[row, row] - k @ projection, K[row, row] + k @ C @ k + noise
        e, held = np.append(projection, -1), 0
        if len(kept) == model.capacity and model.admission == "cautious":
            rows_near = (1 - novelty / K[row, row]) ** 2 * noise / (variance - novelty - noise)
            held = novelty - 1 / (1 / novelty + 4 * max(rows_near - 10, 0) / noise)
        # What earlier rows hold is first taken from the variance of the new basis function.
        s = np.append(C @ k, 1) + e * held / novelty
        grown = (
            np.append(alpha, 0) + s * residual / (variance - held),
            np.pad(C, (0, 1))
            - np.outer(e, e) * held / novelty**2
            - np.outer(s, s) / (variance - held),
            np.pad(Q, (0, 1)) + np.outer(e, e) / novelty,
        )
        admitted, after = novelty > tolerance * K[row, row], _scores(*grown)
        if admitted and len(kept) == model.capacity:
            rivals = after[:-1] if model.admission == "published" else 3 * _scores(alpha, C, Q)
            admitted = after[-1] > rivals.min()
        if admitted:
            kept, (alpha, C, Q) = [*kept, row], grown
        elif model.cheap_updates:
            s, variance = C @ k + projection, variance - novelty
            alpha, C = alpha + s * residual / variance, C - np.outer(s, s) / variance
        if len(kept) > model.capacity:
            weakest = np.argmin(after[:-1])
            alpha, C, Q = _delete(alpha, C, Q, weakest)
            del kept[weakest]
        if period and (row + 1) % period == 0:  # KRLS-T's forgetting, back to the prior
            remembered = 0.5 ** (period / model.half_life)
            alpha, C = remembered**0.5 * alpha, remembered * C
    cross = K[len(X) :, kept]
    return kept, cross @ alpha, K[len(X) :, len(X) :] + cross @ C @ cross.T


def _scores(alpha, C, Q):
    return alpha**2 / np.diag(Q + C)


def _delete(alpha, C, Q, j):
    """The KL-optimal deletion of basis point j (Csato's thesis, chapter 3)."""
    S, rest = Q + C, np.arange(len(alpha)) != j
    alpha = alpha - S[j] * alpha[j] / S[j, j]
    S, Q = (M - np.outer(M[j], M[j]) / M[j, j] for M in (S, Q))
    return alpha[rest], (S - Q)[np.ix_(rest, rest)], Q[np.ix_(rest, rest)]


# Every new model structure, capacity or shape costs seconds to compile, so the tests share these.
CAPACITY, ROWS, NOISE = 50, 300, 0.01


def surface(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1])


def stream(rows=ROWS, seed=0):
    """Rows of sin(x1) cos(x2) on [-3, 3]^2, with noise of variance `NOISE`."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (rows, 2))
    return X, surface(X) + NOISE**0.5 * rng.normal(size=rows)


def smse(predicted, actual):
    return np.mean((np.asarray(predicted) - actual) ** 2) / np.var(actual)


def kept_rows(state):
    dictionary = jax.device_get(state.dictionary)
    return dictionary.rows[dictionary.mask].tolist()


def assert_trees_close(first, second, atol=1e-8):
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=0, atol=atol)


def assert_products_are_precise(lowered):
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", lowered.as_text())
    assert products
    assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []


def _shrinking_epsilon(count):
    return 0.002 / count**0.5


_SETTINGS = {"kernel": gp.kernels.RBF(0.7), "noise_variance": NOISE, "capacity": CAPACITY}
MODELS = {
    "sogp": gp.SOGP(**_SETTINGS),
    "sogp-published": gp.SOGP(**_SETTINGS, admission="published", novelty_tol=0.01),
    "sogp-no-cheap-updates": gp.SOGP(**_SETTINGS, cheap_updates=False),
    "sogp-half-life": gp.SOGP(**_SETTINGS, half_life=200),
    "pog": gp.POG(**_SETTINGS),
    "pog-epsilon": gp.POG(**_SETTINGS, epsilon=0.45),
    "pog-newest-each-limited-scheduled": gp.POG(
        **_SETTINGS, distance="newest", budget="each", max_removals=2, epsilon=_shrinking_epsilon
    ),
    "pog-half-life": gp.POG(**_SETTINGS, half_life=200),
    "exact": gp.ExactGP(**_SETTINGS),
}
_PRODUCT = gp.kernels.Matern52([1.0, 2.0]) * gp.kernels.Periodic(2.0, period=4.0, active_dims=0)
_MIXED = _PRODUCT + gp.kernels.Linear(0.05)
# For tests that only read a posterior. Without a half-life, POG's is read as ExactGP's is.
POSTERIORS = {
    "sogp": gp.SOGP(_MIXED, 0.1, capacity=10, half_life=100),
    "pog": gp.POG(_MIXED, 0.1, capacity=10, half_life=100),
    "exact": MODELS["exact"],
}


def scanned(model, X, y):
    """`lax.scan(step)` from the prior."""
    return jax.lax.scan(gp.step, gp.init(model, X.shape[1]), (X, y))


def updated(model, X, y, dtype=None):
    return gp.update(gp.init(model, X.shape[1], dtype), X, y)
