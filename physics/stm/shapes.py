"""Plane geometry and peaks, which the sample, the judge and the analysts share."""

import numpy as np
import scipy

PROMINENCE = 0.08


def heading(angle: float | np.ndarray) -> np.ndarray:
    """Unit vectors, anticlockwise from +x, as [..., 2]."""
    return np.stack([np.cos(angle), np.sin(angle)], -1)


def fit_circle(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and radius that are nearest to the points, in the least-squares sense."""
    middle = points.mean(0)
    own = points - middle
    design = np.column_stack([2 * own, np.ones(len(own))])
    start = np.linalg.lstsq(design, (own**2).sum(1))[0][:2]

    def misses(centre: np.ndarray) -> np.ndarray:
        radii = np.hypot(*(own - centre).T)
        return np.asarray(radii - radii.mean())

    centre = scipy.optimize.leastsq(misses, start)[0]
    return middle + centre, float(np.hypot(*(own - centre).T).mean())


def prominent(values: np.ndarray, share: float = PROMINENCE) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the maxima whose prominence is at least a share of the range, and theirs."""
    span = np.ptp(values) or 1.0
    peaks, facts = scipy.signal.find_peaks(values, prominence=share * span)
    return peaks, facts["prominences"] / span
