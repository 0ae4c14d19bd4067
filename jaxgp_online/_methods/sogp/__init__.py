"""Sparse online Gaussian processes: every row is learnt, on a dictionary of basis points."""

from ..._base.parameters import Values, log_of, one_of, positive
from ...kernels import Kernel
from ...likelihoods import Likelihood
from ..contract import Method
from ..observation import Mean
from . import block, transfer
from .row import SparseMethod


class SOGP(SparseMethod):
    """A GP posterior projected, row by row, onto at most `capacity` basis points.

    A row that is novel enough joins the dictionary (a full update); once that is full, it must
    displace the weakest point. Any other row is still learnt, through its projection onto the
    dictionary (a cheap update).

    Args:
        kernel: the prior covariance.
        noise_variance: the variance of the observation noise.
        capacity: the most basis points.
        admission: "cautious" swaps only for a clear gain. "published" is the paper's rule, which
            swaps more often and forgets a little each time.
        novelty_tol: the share of a row's prior variance that must lie outside the dictionary for
            it to be admitted. `None` means 1e-9 in float64 and 1e-3 in float32; 1 admits nothing.
        cheap_updates: if false, rows that are not admitted are dropped.
        half_life: the number of rows over which old evidence fades by half, or `None`.
        mean: the prior mean, a callable of one point, or `None` for zero.
        likelihood: one of `likelihoods`, or `None` for Gaussian noise.
        gradient_noise_variance: that of each entry of an observed gradient. With `None`, it takes
            the value of `noise_variance` when the first gradients come.

    Example:
        model = gp.SOGP(gp.kernels.RBF(), noise_variance=0.1, capacity=100)

    Reference: Csato and Opper, "Sparse on-line Gaussian processes", 2002.
    """

    learn_block = block.learn_block
    pool = transfer.pool
    shrink = transfer.shrink
    repack = transfer.repack

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values = 0.1,
        *,
        capacity: int = 200,
        admission: str = "cautious",
        novelty_tol: Values | None = None,
        cheap_updates: bool = True,
        half_life: Values | None = None,
        mean: Mean | None = None,
        likelihood: Likelihood | None = None,
        gradient_noise_variance: Values | None = None,
    ) -> None:
        Method.__init__(self, capacity, kernel, noise_variance, half_life, mean, likelihood)
        self.admission = one_of("admission", admission, ("cautious", "published"))
        if novelty_tol is not None:
            novelty_tol = positive("novelty_tol", novelty_tol, or_zero=True)
        self.novelty_tol = novelty_tol
        if cheap_updates not in (True, False):
            raise TypeError(f"cheap_updates must be True or False, but got {cheap_updates!r}.")
        self.cheap_updates = bool(cheap_updates)
        if gradient_noise_variance is not None:
            if likelihood is not None:
                raise ValueError("Gradients need Gaussian noise. Leave out the `likelihood`.")
            gradient_noise_variance = log_of("gradient_noise_variance", gradient_noise_variance)
        self.log_gradient_noise_variance = gradient_noise_variance
