"""The estimators for raw rows, which tune and calibrate themselves."""
