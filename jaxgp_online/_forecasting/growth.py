"""A first guess at growth that has levelled off, as a curve to stand in for the prior's line."""

import numpy as np

_BINS, _LEAST_ROWS = 32, 16
_CENTRES = np.linspace(-0.1, 0.85, 39)  # in spans, as the next are
_WIDTHS = np.geomspace(0.03, 0.5, 16)
_LEVEL_WIDTHS = 1.5  # from the centre to the last row, by when 95% of the growth is done
_LEFT_SHARE = 0.25  # of the squares that a straight line leaves


def levelling_in(times: np.ndarray, z: np.ndarray) -> tuple[tuple[float, float], bool]:
    """The centre and width of the tanh that fits best, and whether it fits far better than a line.

    The likelihood then judges it.
    """
    span = np.ptp(times) + 1
    ages = (times - times[0]) / span
    bins = np.unique((ages * _BINS).astype(int), return_inverse=True)[1]
    ages, z = (np.bincount(bins, each) / np.bincount(bins) for each in (ages, z))
    centres, widths = (grid.ravel() for grid in np.meshgrid(_CENTRES, _WIDTHS))
    curves = np.vstack([ages, np.tanh((ages - centres[:, None]) / widths[:, None])])
    curves -= curves.mean(axis=1, keepdims=True)
    left = len(z) * z.var() - (curves @ z) ** 2 / (np.vecdot(curves, curves) + 1e-300)
    best = left[1:].argmin()
    is_level = 1 - centres[best] > _LEVEL_WIDTHS * widths[best]
    is_clear = is_level and len(times) >= _LEAST_ROWS and left[1 + best] < _LEFT_SHARE * left[0]
    return (float(times[0] + span * centres[best]), float(span * widths[best])), bool(is_clear)
