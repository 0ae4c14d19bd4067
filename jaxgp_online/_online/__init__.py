"""Learning on numbers: kept rows, tuning, and prediction."""
