"""Cholesky factors in NumPy, for work that is over before JAX would have compiled it."""

import numpy as np
from scipy.linalg import lapack

from .linalg import nugget


def inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """W, lower triangular, with W'W the inverse of `matrix`."""
    upper, failure = lapack.dpotrf(matrix.T)
    if failure:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return _invert_in_place(upper.T)


def whitener_of(gram: np.ndarray, share: float = nugget(np.float64)) -> np.ndarray:
    """The same for a noise-free Gram matrix, whose diagonal is first raised by a `share`."""
    return inverse_factor(gram + np.diag(share * gram.diagonal() + 1e-150))


def _invert_in_place(lower: np.ndarray) -> np.ndarray:
    """By halves, as products are three times as quick as LAPACK's routine, and free the GIL."""
    half = len(lower) // 2
    if half > 32:
        first = _invert_in_place(lower[:half, :half])
        second = _invert_in_place(lower[half:, half:])
        lower[half:, :half] = second @ (lower[half:, :half] @ -first)
    elif len(lower):
        lower[:] = lapack.dtrtri(lower.T)[0].T
    return lower
