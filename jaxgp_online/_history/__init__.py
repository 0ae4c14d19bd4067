"""What an estimator remembers of its rows, and how it judges them."""
