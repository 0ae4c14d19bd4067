"""What an estimator believes, and how it predicts. `model.py` states it in equations."""
