"""What the tests of saved objects share with write_released.py.

The released pickles name `SiteRegressor` here and `regressor_cases.Cauchy`, so neither can move.
"""

import gzip
import pickle
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from regressor_cases import NAMES, Cauchy

import jaxgp_online as gp

DATA = Path(__file__).parent / "data"
V1 = DATA / "v1"
KINDS = ("sogp", "pog", "exact", "adaptive", "regressor")  # of the files data/v1_*.gp
TARGETS = ["level", "flow"]
OWN_CODE = {
    "own_kernel": {"kernel": Cauchy(0.0, 0.0)},
    "own_optimiser": {"optimizer": optax.adam(0.05)},
}

_k = gp.kernels
EVERY_KERNEL = (
    _k.RBF([1.0, 2.0]) * _k.Periodic(2.0, period=4.0, active_dims=0)
    + _k.Matern12(3.0, 0.1) * _k.Matern32(2.0)
    + _k.Matern52(active_dims=[1]) * _k.RationalQuadratic(alpha=2.0)
    + _k.Linear(0.05, origin=[0.5, 0.0])
    + _k.Constant(0.2)
)


class SiteRegressor(gp.OnlineGPRegressor):
    def label(self):
        return f"{self.site}: {self.n_samples_seen_} rows"


def released(name):
    """The object in a file or a pickle, by its path from `DATA`."""
    path = DATA / name
    if path.suffix == ".gp":
        return gp.load(path, **OWN_CODE.get(path.stem, {}))
    return pickle.loads(gzip.decompress(path.read_bytes()))


def predictions(loaded, X):
    if isinstance(loaded, gp.State):
        return np.array(gp.predict(loaded, X, noise=True))
    return np.array(loaded.predict(as_learnt(loaded, X), return_std=True))


def as_learnt(regressor, X):
    is_named = hasattr(regressor, "feature_names_in_") and not isinstance(X, dict)
    return pd.DataFrame(X, columns=NAMES) if is_named else X


def two_targets(y):
    return pd.DataFrame(np.column_stack([y, 100 * y**2]), columns=TARGETS)


def lane(states, index):
    return jax.tree.map(lambda leaf: leaf[index], states)


def readings(loaded, X):
    """All that a user can read from a state or an estimator, as named arrays."""
    if isinstance(loaded, gp.OnlineGPForecaster):
        forecast = loaded.forecast(len(X), X=np.array(X))
        return {name: np.asarray(forecast[name]) for name in ("mean", "std")}
    if hasattr(loaded, "classes_"):
        return {"predictions": loaded.predict_proba(X), "seen": np.asarray(loaded.n_samples_seen_)}
    if isinstance(loaded, gp.State):
        kernels, noise = [loaded.model.kernel], loaded.model.noise_variance
        found = {"size": loaded.size, "seen": loaded.num_seen, "kept": loaded.dictionary.rows}
    else:
        kernels = loaded.kernel_ if isinstance(loaded.kernel_, list) else [loaded.kernel_]
        noise = loaded.noise_variance_
        found = {"size": loaded.model_order_, "seen": loaded.n_samples_seen_}
        found["calibration"] = loaded.calibration_
        found |= {"outliers": loaded.n_outliers_, "neighbours": loaded.n_neighbors_}
    if not isinstance(X, dict):
        found["kernel"] = [_gram(kernel, np.array(X[:3])) for kernel in kernels]
    found |= {"noise": noise, "predictions": predictions(loaded, X)}
    return {name: np.asarray(value) for name, value in found.items()}


@jax.jit
def _gram(kernel, X):
    return kernel.gram(X, X)


def continued(loaded, X, y):
    """After more rows, with no retuning."""
    if isinstance(loaded, gp.State):
        return gp.update(loaded, X, y)[0]
    return taught(loaded.set_params(retune=False), X, y)


def taught(regressor, X, y):
    several = np.ndim(regressor.n_samples_seen_) > 0
    return regressor.partial_fit(as_learnt(regressor, X), two_targets(y) if several else y)
