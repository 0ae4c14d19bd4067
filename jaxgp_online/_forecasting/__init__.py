"""Forecasting on numbers: a state-space GP in NumPy, since compiling would take longer."""
