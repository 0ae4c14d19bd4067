"""Learning hyperparameters: one space, one grid of starts, one reservoir and one optax loop."""
