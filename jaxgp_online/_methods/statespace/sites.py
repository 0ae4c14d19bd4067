"""Space, as features that weight one independent copy of the kernel in time for each site.

With L L' the sites' matrix under the kernel in space, and u(t) those copies,

    f(t, x) = features(x) . u(t) + rest(t, x)        features(x) = L^-1 space(sites, x)

The rest is zero at a site. Elsewhere the filter takes it for independent noise, as FITC does.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from ..._base.control import is_traced
from ..._base.functions import with_fixed_code
from ..._base.linalg import by_precision, cholesky_with_jitter, squared_norms
from ..._base.parameters import Leaf, finite
from ..._base.rows import Data, as_matrix
from ...kernels import Kernel
from .terms import Term


def checked(space: Kernel | None, sites: Data) -> tuple[Kernel | None, Leaf]:
    """The two arguments, as a model holds them."""
    if space is None and sites is None:
        return None, None
    if not isinstance(space, Kernel) or sites is None:
        raise TypeError(
            "`space` and `sites` come together: a kernel on the place, and the sensors' places, as "
            "in `StateSpaceGP(kernel, space=kernels.RBF(), sites=Z)`."
        )
    sites = finite("sites", as_matrix(sites, "sites"), axes=2)
    if not is_traced(sites):
        space._check_inputs(np.asarray(sites))
    return with_fixed_code(space), sites


def features_of(space: Kernel, sites: Array, places: Array) -> tuple[Array, Array]:
    """Each place's features, and the variance in space that they leave out."""
    gram = space._gram(sites, sites)
    share = by_precision(gram.dtype, float64=1e-12, float32=1e-5)
    factor = cholesky_with_jitter(gram, share * jnp.diagonal(gram) + jnp.finfo(gram).tiny ** 0.5)
    features = solve_triangular(factor, space._gram(sites, places), lower=True).T
    return features, jnp.maximum(space._diagonal(places) - squared_norms(features, 1), 0)


def at_places(term: Term, features: Array) -> Term:
    """`term` in time, with a copy of each of its chains for each site."""
    sites = features.shape[1]
    products = term.features[:, :, None] * features[:, None, :]
    return term._replace(
        features=products.reshape(products.shape[0], term.features.shape[1] * sites),
        variances=jnp.repeat(term.variances, sites, axis=1),
    )
