"""SOGP, POG and ExactGP behind the contract in `contract`. Only they open a posterior."""
