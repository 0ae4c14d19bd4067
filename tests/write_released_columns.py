"""Run under version 2, this wrote models whose columns later versions would read otherwise."""

import contextlib
import gzip
import io
import json
import pickle
import uuid
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgp_online as gp
from jaxgp_online._command.main import main

FOLDER = Path(__file__).parent / "data" / "v2_columns"
FILE = "code,when,month\n1.0,1/31/45 12:00,x\nTRUE,2024-07-02T06:00+02:00,x\n"


def rows():
    """Categories that are spelt apart, zoned times with fractions, and a duration as the target."""
    rng = np.random.default_rng(0)
    codes, months = rng.integers(0, [5, 2], (150, 2)).T
    spans = pd.to_timedelta(rng.integers(0, 10**12, 150), "us")
    when = pd.Timestamp("2024-07-01", tz="Europe/Berlin") + spans
    X = {
        "code": np.array(["1", "1.0", "TRUE", "NA", "b"])[codes],
        "when": when,
        "month": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-02-01"]).as_unit("us")[months]),
    }
    hours = codes + months + 2 * np.sin(2 * np.pi * when.hour / 24) + 0.1 * rng.normal(size=150)
    return pd.DataFrame(X), pd.Series(pd.to_timedelta(hours, "h")).astype("m8[ms]")


if __name__ == "__main__":
    (X, y), out = rows(), io.StringIO()
    FOLDER.mkdir(exist_ok=True)
    options = {"capacity": 30, "reservoir_size": 128, "n_neighbors": 8}
    gp.save(FOLDER / "columns.gp", model := gp.OnlineGPRegressor(**options).fit(X, y))
    labels = np.where(y > y.median(), uuid.SafeUUID.safe, uuid.SafeUUID.unsafe)
    classifier = gp.OnlineGPClassifier(**options).fit(X, labels)
    (FOLDER / "labels.pkl.gz").write_bytes(gzip.compress(pickle.dumps(classifier)))
    (file := FOLDER / "rows.csv").write_text(FILE)
    with contextlib.redirect_stdout(out):
        main(["predict", str(file), "--model", str(FOLDER / "columns.gp")])
    file.unlink()
    expected = {
        "frame": model.predict(X, return_std=True),
        "file": np.loadtxt(out.getvalue().splitlines()[1:], delimiter=",").T,
        "labels": classifier.predict_proba(X),
    }
    (FOLDER / "columns.json").write_text(
        json.dumps({k: np.array(v).tolist() for k, v in expected.items()})
    )
