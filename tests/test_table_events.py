"""Calendar events as features of the regressor and the classifier."""

import numpy as np
import pandas as pd
import pytest
from forecast_cases import DAILY_EVENTS, daily

import jaxgp_online as gp

NAMES = ["Black Friday", "first of the month", "25 December"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_a_regressor_with_a_date_column_knows_its_events(seed, tmp_path):
    table = daily(NAMES, seed)
    X = pd.DataFrame({"day": table.index, "x": np.random.default_rng(9).normal(size=len(table))})
    y, truth = (table[name].to_numpy() + 20 * X["x"].to_numpy() for name in ("y", "truth"))
    regressor = gp.OnlineGPRegressor().fit(X[:-365], y[:-365])
    misses = np.abs(regressor.predict(X[-365:]) - truth[-365:])
    sizes = np.abs(table["truth"] - table["usual"]).to_numpy()[-365:]
    for name in NAMES:
        rows = DAILY_EVENTS[name][0](table.index[-365:])
        assert np.all(misses[rows] < 0.2 * sizes[rows])
    gp.save(tmp_path / "m.gp", regressor)
    row = X.iloc[-7].to_dict()
    assert gp.load(tmp_path / "m.gp").predict_one(row) == pytest.approx(truth[-7], abs=20)


def test_a_classifier_with_a_date_column_knows_its_events():
    days = pd.date_range("2021-01-01", "2023-06-30").repeat(3)
    chance = np.where(days.day == 1, 0.9, 0.1)
    y = np.random.default_rng(0).random(len(days)) < chance
    X, is_past = pd.DataFrame({"day": days}), days.year < 2023
    found = gp.OnlineGPClassifier().fit(X[is_past], y[is_past]).predict_proba(X[~is_past])[:, 1]
    np.testing.assert_allclose(found, chance[~is_past], atol=0.2)
