"""Write a forecaster of each calendar as version 3 saved it, with what it then forecast.

PYTHONPATH=<the unpacked 0.3.0> python tests/write_released_clocks.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgp_online as gp

FOLDER = Path(__file__).parent / "data" / "v3_clocks"
HOURS = pd.date_range("2024-03-29", periods=40, freq="h", tz="Europe/Berlin")
TIMES = {
    "hours": HOURS,
    "offsets": [time.isoformat() for time in HOURS.tz_convert("Asia/Kolkata")],
    "business_days": pd.bdate_range("2024-01-15", periods=40, tz="America/New_York"),
    "month_ends": pd.date_range("2020", periods=40, freq="BME"),
}


def main():
    FOLDER.mkdir()
    y, expected = np.sin(np.arange(40)) + np.random.default_rng(0).normal(0, 0.1, 40), {}
    for name, times in TIMES.items():
        forecaster = gp.OnlineGPForecaster([6.28]).fit(y, times, ["a"] * 40)
        gp.save(FOLDER / f"{name}.gp", forecaster)
        table = forecaster.forecast(12)
        expected[name] = {"time": list(map(str, table["time"])), "mean": table["mean"].tolist()}
    (FOLDER / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
