"""Write what a release saves and pickles, with the values that it then computes.

    PYTHONPATH=<an unpacked release> python tests/write_released.py

They go to `data/v<its format version>`. A released file must never change, so a folder that is
there already is refused.
"""

import gzip
import json
import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import regressor_cases as cases
from storage_cases import DATA, readings

import jaxgp_online as gp
from jaxgp_online._storage.upgrades import VERSION

RNG = np.random.default_rng(0)
SMALL = {"capacity": cases.CAPACITY, "reservoir_size": 512}


def numbers(count):
    return RNG.uniform(-2, 2, (count, 2)).round(3)


def columns(count):
    hours = (
        np.datetime64("2024-03-01T00:00") + np.timedelta64(1, "h") * RNG.permutation(480)[:count]
    )
    size = np.where(RNG.random(count) < 0.1, np.nan, RNG.normal(size=count).round(2))
    colour = RNG.choice(["red", "grün", "1.0", "True"], count)
    return {"when": hours.astype(str).tolist(), "colour": colour.tolist(), "size": size.tolist()}


def zoned(hours):
    """As text with offsets, in a zone whose clocks change among the rows."""
    when = pd.Timestamp("2024-03-03", tz="America/New_York") + pd.to_timedelta(hours, "h")
    return {"when": [moment.isoformat() for moment in when]}


def noisy(f, deviation=0.05):
    return (f + deviation * RNG.normal(size=np.shape(f))).round(4)


def states():
    X, kernel = numbers(40), gp.kernels.RBF([1.0, 1.5])
    y, parts = noisy(np.sin(X[:, 0])), {"mean": gp.means.Linear(np.ones(2))}
    robust = gp.SOGP(kernel, capacity=8, likelihood=gp.likelihoods.StudentT(), **parts)
    start = gp.init(gp.POG(kernel, capacity=8), 2, num_outputs=2)
    return {
        "robust_state": gp.update(gp.init(robust, 2), X, y, 1 + X[:, 0] ** 2)[0],
        "two_outputs": gp.update(start, X, np.c_[y, -y])[0],
        "adaptive": gp.update(gp.init(gp.Adaptive(gp.SOGP(kernel, capacity=8)), 2), X, y)[0],
    }


def estimators():
    """Between them they have every part that a fit can have, and all stop within a block."""
    X, table = numbers(940), columns(260)
    u, v = X.T
    detailed, weights = noisy(np.sin(2 * u**2) * np.cos(4 * v + u**2) + 3 * u), 1 + u**2
    detailed[[300, 930]] = -9999
    X[500:520], detailed[500:520] = X[500], detailed[500]
    uneven = noisy(np.sin(u), np.where(v > 0, 0.5, 0.02))
    flipped = noisy(np.where(np.arange(940) < 400, 1, -1) * np.sin(u))
    mixed = noisy(np.nan_to_num(table["size"]) + [len(colour) for colour in table["colour"]])
    both, labels = np.c_[detailed, 100 * uneven], np.where(u > 1, "c", np.where(v > 0, "a", "b"))
    routine = noisy(np.sin(np.arange(300) * np.pi / 12))
    regressor, classifier = gp.OnlineGPRegressor, gp.OnlineGPClassifier
    return {
        "neighbours": regressor(**SMALL).fit(X, detailed, weights),
        "uneven_noise": regressor(**SMALL).fit(X, uneven),
        "restarted": regressor(half_life="auto", **SMALL).fit(X, flipped),
        "fading": regressor(half_life=50, n_neighbors=16, **SMALL).fit(X[:700], flipped[:700]),
        "shared": regressor(shared=True, n_neighbors=16, **SMALL).fit(X[:600], both[:600]),
        "pog": regressor("pog", **SMALL).fit(X[:150], uneven[:150]),
        "matern": regressor(kernel=gp.kernels.Matern32(), **SMALL).fit(X[:20], uneven[:20]),
        "columns": regressor(**SMALL).fit(table, mixed),
        "zoned": regressor(**SMALL).fit(zoned(np.arange(300)), routine),
        "streamed": regressor(**SMALL).partial_fit(X[:700], flipped[:700] + np.arange(700) / 500),
        "fading_pog": regressor("pog", half_life=50, **SMALL).fit(X[:150], uneven[:150]),
        "forecaster": gp.OnlineGPForecaster().fit(routine[:100], X=X[:100]),
        "two_classes": classifier(**SMALL).fit(X[:150], v[:150] > 0, weights[:150]),
        "three_classes": classifier(n_neighbors=16, **SMALL).fit(X[:600], labels[:600]),
    }


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    (folder := DATA / f"v{VERSION}").mkdir()
    expected = {}
    for name, value in (states() | estimators()).items():
        gp.save(folder / f"{name}.gp", value)
        pickled = value.as_river() if name == "two_classes" else value
        (folder / f"{name}.pkl.gz").write_bytes(gzip.compress(pickle.dumps(pickled), mtime=0))
        # Kept with the results, since NumPy does not promise the same random numbers for ever.
        X = columns(12) if name == "columns" else 1.2 * numbers(12)
        X = zoned(29 * np.arange(12)) if name == "zoned" else X
        expected[name] = {"X": X, "readings": readings(value, X)}
    text = json.dumps(expected, default=lambda array: np.asarray(array).tolist())
    (folder / "expected.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
