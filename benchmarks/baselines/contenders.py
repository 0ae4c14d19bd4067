"""Who takes part. Each is named by its module, so that its process imports no other's library."""

import importlib.util
import shutil
from typing import NamedTuple


class Contender(NamedTuple):
    name: str
    module: str
    function: str
    arguments: tuple[object, ...] = ()
    streams: bool = True

    def missing(self) -> str | None:
        """What to install before it can run, if anything."""
        if self.module == "in_c" and shutil.which("cc") is None:
            return "a C compiler, as `cc`"
        package = {"in_gpytorch": "gpytorch", "in_river": "river"}.get(self.module)
        if package and importlib.util.find_spec(package) is None:
            return f"{package}, from the `peers` extra: pip install -e '.[peers]'"
        return None


CONTENDERS = (
    Contender("SOGP update", "in_jax", "update", ("SOGP",)),
    Contender("POG update", "in_jax", "update", ("POG",)),
    Contender("SOGP absorb", "in_jax", "absorb", (1,)),
    Contender("SOGP absorb, 5x capacity", "in_jax", "absorb", (5,)),
    Contender("textbook SOGP in C", "in_c", "textbook_sogp"),
    Contender("streaming sparse GP", "in_jax", "streaming_sparse_gp", (8,)),
    Contender("random features", "in_jax", "random_feature_regression"),
    Contender("GPyTorch fantasy", "in_gpytorch", "fantasy"),
    Contender("GPyTorch SGPR", "in_gpytorch", "sparse", (False,), streams=False),
    Contender("GPyTorch SGPR, points tuned", "in_gpytorch", "sparse", (True,), streams=False),
    Contender("scikit-learn, refit each row", "in_sklearn", "refit", (1,)),
    Contender("scikit-learn, refit each 1,000", "in_sklearn", "refit", (1000,)),
    Contender("river k nearest", "in_river", "regressor", ("k nearest",)),
    Contender("river Mondrian forest", "in_river", "regressor", ("Mondrian forest",)),
)
