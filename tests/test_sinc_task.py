"""The report's task, from random starting values, over 20 seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp_online as gp

GRID = np.linspace(-20, 20, 20)[:, None]


def outcomes(kind, order, objective):
    """Per seed: the error with no tuning, the error after `fit`, and the learnt noise variance."""
    results = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-20, 20, (160, 1))
        y = 5 * np.sinc(X[:, 0] / 10) + rng.normal(size=160)
        lengthscale, variance, noise = 10 ** rng.uniform(-1, 1, 3)
        start = kind(gp.kernels.RBF(lengthscale, variance), noise, capacity=order)
        tuned, _ = gp.fit(start, X, y, objective)
        means = [gp.predict(gp.update(gp.init(m, 1), X, y)[0], GRID)[0] for m in (start, tuned)]
        errors = jnp.abs(jnp.stack(means) - 5 * np.sinc(GRID[:, 0] / 10)).mean(axis=1)
        results.append([*errors, tuned.noise_variance])
    return jax.device_get(jnp.array(results).T)


@pytest.mark.parametrize(
    "kind, order, most_error", [(gp.POG, 17, 0.30), (gp.POG, 51, 0.23), (gp.SOGP, 17, 0.20)]
)
def test_the_default_fit_learns_the_function_and_the_noise(kind, order, most_error):
    _, errors, noise = outcomes(kind, order, gp.objectives.prequential)
    print(errors.mean(), np.median(noise))
    assert errors.mean() <= most_error
    assert 0.8 <= np.median(noise) <= 1.25


@pytest.mark.parametrize("order", [17, 51])
@pytest.mark.parametrize("kind", [gp.POG, gp.SOGP])
def test_the_likelihood_of_the_dictionary_beats_no_tuning(kind, order):
    untuned, tuned, _ = outcomes(kind, order, gp.objectives.dictionary)
    print(untuned.mean(), tuned.mean())
    assert tuned.mean() < untuned.mean()
