"""An `Encoding` of numbers, for use inside a JAX function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.rows import Field
from .encoding import Encoding


class TracedEncoding(NamedTuple):
    """A tree of arrays. The fields are the encoding's."""

    means: Field
    deviation: Field
    costs: Field
    precision: Field  # or None
    absent: Field
    flagged: Field

    @classmethod
    def of(cls, encoding: Encoding) -> "TracedEncoding":
        absent = (
            np.full(len(encoding.kinds), np.nan) if encoding.absent is None else encoding.absent
        )
        arrays = encoding.means, encoding.deviation, encoding.costs, encoding.precision
        return cls(*arrays, absent, np.array(encoding.flagged, np.int64))

    def features(self, cells: Array, missing: Array) -> tuple[Array, Array]:
        """As `Encoding.features`. Missing cells hold any finite value, so that gradients do."""
        is_tick = ~jnp.isnan(self.absent)
        X, missing = jnp.where(missing & is_tick, self.absent, cells), missing & ~is_tick
        X = jnp.concatenate([X, missing[:, self.flagged].astype(X.dtype)], axis=1)
        X, holes = (jnp.pad(a, ((0, 0), (0, len(self.means) - a.shape[1]))) for a in (X, missing))
        shift = jnp.zeros_like(X)
        if self.precision is not None:
            scale = jnp.where(self.deviation > 0, self.deviation, jnp.inf)
            known = jnp.where(holes, 0, (X - self.means) / scale)
            shift = lax.cond(holes.any(), jax.vmap(self._shift), lambda z, _: 0 * z, known, holes)
        filled = jnp.where(holes, self.means + self.deviation * shift, X)
        return filled, missing.astype(X.dtype) @ self.costs

    def _shift(self, known: Array, holes: Array) -> Array:
        own = jnp.where(
            holes[:, None] & holes, self.precision, jnp.eye(len(holes), dtype=known.dtype)
        )
        return -jnp.linalg.solve(own, holes * (known @ self.precision))
