"""Choosing a model for the kept rows. `tune.py` goes through the stages."""
