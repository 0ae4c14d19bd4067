"""Slow, plain NumPy versions of the methods, which share no algebra with the library."""

import numpy as np


def gram(kernel, A, B):
    """Kernels have their own tests, against scikit-learn."""
    A, B = (np.asarray(X, float).reshape(len(X), -1) for X in (A, B))
    return np.asarray(kernel.gram(A, B))


def dense_posterior(kernel, noise, X, y, X_test):
    """The exact GP's mean and covariance of the function at `X_test`."""
    cross = gram(kernel, X_test, X)
    smoother = np.linalg.solve(gram(kernel, X, X) + noise * np.eye(len(X)), cross.T).T
    return smoother @ np.asarray(y), gram(kernel, X_test, X_test) - smoother @ cross.T


def dense_log_likelihood(kernel, noise, X, y):
    """The exact GP's log marginal likelihood, summed over the rows."""
    y, covariance = np.asarray(y), gram(kernel, X, X) + noise * np.eye(len(X))
    fit = y @ np.linalg.solve(covariance, y)
    return -0.5 * (fit + np.linalg.slogdet(2 * np.pi * covariance)[1])
