"""`OnlineGPRegressor`, which drives the functional core from NumPy, in float64."""
