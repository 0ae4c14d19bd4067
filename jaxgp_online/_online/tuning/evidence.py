"""The variance of each line, curve, effect and harmonic, as all of the rows' evidence sets it.

These are MacKay's updates. A group's variance is drawn towards that of its block, as if by one
more weight, so that a group that few rows show is not ruled out by chance.
"""

import numpy as np

from ..._base.factors import whitener_of
from ..model.additive import Curves
from ..model.features import Features
from ..model.posterior import Posterior

_BLOCK_PRIOR = 0.02  # how many weights a block's variance from the exact search counts as
_CURVE_NATS = 2.0
_USUAL_MISS = 3.0  # in deviations; a row that misses by more counts for less
_LEAST_FREEDOM = 0.05  # a group that takes less of a degree of freedom is dropped


def factors_by_evidence(
    features: Features,
    gram: np.ndarray,
    projection: np.ndarray,
    rescales_dictionary: bool,
    drops: bool,
    rounds: int,
) -> np.ndarray:
    """For each feature, given F'F and F'y for rows y = F w + unit noise.

    If it `drops` features that are of no use, their factor is 0.
    """
    groups, blocks, is_free = _groups(features, rescales_dictionary)
    is_free &= gram.diagonal() > 1e-12  # no row says anything of the others
    block_of_group = np.zeros(groups.max(initial=0) + 1, int)
    block_of_group[groups] = blocks
    variances: np.ndarray = np.ones(len(groups))
    freedom: np.ndarray = np.ones(len(block_of_group))
    for _ in range(rounds if is_free.any() else 0):
        posterior = scaled_posterior(gram, projection, np.sqrt(variances))
        used = np.maximum(1 - np.sum(posterior.root**2, axis=0), 0)
        squares = variances * np.mean(posterior.weights**2, axis=1)
        usual = (np.bincount(blocks, squares) + _BLOCK_PRIOR) / (
            np.bincount(blocks, used) + _BLOCK_PRIOR
        )
        freedom = np.bincount(groups, used)
        updated = (np.bincount(groups, squares) + usual[block_of_group]) / (freedom + 1)
        variances = np.where(is_free, updated[groups], 1)
    is_additive = is_free & (np.arange(len(groups)) < len(groups) - features.dictionary.size)
    factors = np.sqrt(variances)
    if not drops:
        return factors
    is_dropped = is_additive & (freedom[groups] < _LEAST_FREEDOM)
    is_curve = is_additive & np.isin(blocks, _curve_blocks(features))
    if is_curve.any():  # The dictionary can bend too, so curves must earn their place.
        posterior = scaled_posterior(gram, projection, factors)
        is_dropped |= is_curve & (_nats_gained(posterior, is_curve) < _CURVE_NATS)
    return factors * ~is_dropped


def without_lone_rows(
    design: np.ndarray,
    targets: np.ndarray,
    gram: np.ndarray,
    projection: np.ndarray,
    factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """F'F and F'y, with little weight on rows that the others do not bear out under the `factors`.

    One odd row in a rare category would otherwise pass for a large effect.
    """
    posterior = scaled_posterior(gram, projection, factors)
    spread = design @ (posterior.root * factors).T
    residuals = targets - design @ (posterior.weights * factors[:, None])
    left_out = residuals / np.maximum(1 - np.vecdot(spread, spread), 1e-9)[:, None]
    squares = np.mean(left_out**2, axis=1)
    most = _USUAL_MISS**2 * squares.mean()
    lone = squares > most
    removed = design[lone].T * (1 - (most / squares[lone]) ** 2)
    return gram - removed @ design[lone], projection - removed @ targets[lone]


def _curve_blocks(features: Features) -> list[int]:
    return [index for index, block in enumerate(features.blocks, 1) if type(block) is Curves]


def _nats_gained(posterior: Posterior, chosen: np.ndarray) -> float:
    """By the `chosen` ones: the prior's density at 0 over the posterior's (Savage and Dickey)."""
    root, weights = posterior.root[:, chosen], posterior.weights[chosen]
    whitener = whitener_of(root.T @ root)
    return (
        np.sum((whitener @ weights) ** 2) / 2 - weights.shape[1] * np.log(whitener.diagonal()).sum()
    )


def scaled_posterior(gram: np.ndarray, projection: np.ndarray, factors: np.ndarray) -> Posterior:
    return Posterior.of(gram * factors * factors[:, None], projection * factors[:, None])


def _groups(features: Features, rescales_dictionary: bool) -> tuple[np.ndarray, ...]:
    """For each feature: its group, its block, and whether its variance may change."""
    # The level's variances are the local part's too, so they stay.
    labels = [np.zeros(features.level_size), *(block.groups for block in features.blocks)]
    labels.append(np.zeros(features.dictionary.size))
    is_free = [
        False,
        *[True] * len(features.blocks),
        rescales_dictionary,
    ]
    blocks = np.repeat(np.arange(len(labels)), [len(each) for each in labels])
    groups = np.unique(blocks + 1j * np.concatenate(labels), return_inverse=True)[1]
    return groups, blocks, np.array(is_free)[blocks]
