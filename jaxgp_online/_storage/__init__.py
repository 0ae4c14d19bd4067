"""Saving and loading states and regressors. The format is described in docs/saving.md."""
