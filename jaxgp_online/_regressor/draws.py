"""Posterior draws for `sample_y`."""

import jax
import numpy as np

from .._prediction import sample
from .output import Output

_MOST_DENSE_ROWS = 2000


def draw(
    output: Output, X: np.ndarray, count: int, noise: bool, rng: np.random.Generator
) -> np.ndarray:
    """`count` joint draws, as columns: exact for few rows, and by random features for many."""
    if len(X) <= _MOST_DENSE_ROWS:
        mean, covariance = output.predict(X, noise, full_cov=True)
        variances, axes = np.linalg.eigh(covariance)
        root = axes * np.sqrt(np.maximum(variances, 0))
        return mean[:, None] + root @ rng.standard_normal((len(X), count))
    mean, _ = output.predict(X, noise, full_cov=False)
    errors = rng.standard_normal((len(X), count))
    if output.learner.fit is None:
        return errors
    state, keys = output.state(), map(jax.random.key, rng.integers(2**31, size=count))
    deviations = (
        np.column_stack([sample(state, key)(X) for key in keys]) - (mean - output.offset)[:, None]
    )
    deviations += noise * np.sqrt(output.model.noise_variance) * errors
    return mean[:, None] + np.sqrt(output.learner.monitor.calibration) * deviations
