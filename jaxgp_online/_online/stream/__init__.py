"""What an estimator holds between calls, and how rows change it."""
