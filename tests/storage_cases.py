"""One small object of each kind that a file can hold.

Run this file to write tests/data/. The files of a released format version must never change.
"""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
from regressor_cases import NAMES, regressor, rows

import jaxgp_online as gp

DATA = Path(__file__).parent / "data"
KINDS = ("sogp", "pog", "exact", "adaptive", "regressor")

_k = gp.kernels
EVERY_KERNEL = (
    _k.RBF([1.0, 2.0]) * _k.Periodic(2.0, period=4.0, active_dims=0)
    + _k.Matern12(3.0, 0.1) * _k.Matern32(2.0)
    + _k.Matern52(active_dims=[1]) * _k.RationalQuadratic(alpha=2.0)
    + _k.Linear(0.05, origin=[0.5, 0.0])
    + _k.Constant(0.2)
)


def _state(model, dtype, count):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (count + 5, 2))
    y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.1 * rng.normal(size=count + 5)
    return gp.update(gp.init(model, 2, dtype), X[5:], y[5:])[0], X[:5]


def _regressor():
    X, y = rows(45)
    frame = pd.DataFrame(X, columns=NAMES)
    model = regressor(random_state=np.random.RandomState(0))
    return model.fit(frame[5:], np.column_stack([y, 100 * y**2])[5:]), X[:5]


def predictions(loaded, X):
    if isinstance(loaded, gp.State):
        return np.array(gp.predict(loaded, X, noise=True))
    return np.array(loaded.predict(pd.DataFrame(X, columns=NAMES), return_std=True))


def write_files():
    rbf = _k.RBF([1.0, 1.5])
    cases = {
        "sogp": _state(gp.SOGP(rbf, capacity=8, half_life=100, novelty_tol=1e-6), "float64", 40),
        "pog": _state(gp.POG(rbf, capacity=8, epsilon=0.01, max_removals=2), "float32", 40),
        "exact": _state(gp.ExactGP(EVERY_KERNEL, capacity=8), "float64", 6),
        "adaptive": _state(gp.Adaptive(gp.SOGP(rbf, capacity=8)), "float64", 70),
        "regressor": _regressor(),
    }
    for kind, (saved, X) in cases.items():
        gp.save(DATA / f"v1_{kind}.gp", saved)
        np.savez(DATA / f"v1_{kind}_expected.npz", X=X, predictions=predictions(saved, X))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    write_files()
