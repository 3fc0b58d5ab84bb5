"""What the pictures show at the places where a model would put its discs."""

from collections.abc import Sequence

import numpy as np

from probegym.analysts.crystal.discs import Discs
from probegym.analysts.crystal.model import Model
from probegym.analysts.crystal.regions import HYDROGEN
from probegym.physics.crystal.render import RADII_A

_AROUND = np.indices((7, 7)).reshape(2, -1).T - 3
_SPOTS = np.array([(0, 0), (0.6, 0), (-0.6, 0), (0, 0.6), (0, -0.6)])


class Sightings:
    """The discs of all views in one list, and a map from a pixel to the nearest of an element."""

    def __init__(self, views: Sequence[Discs]) -> None:
        self.views, self.size = views, len(views[0].darkness)
        self.view = np.repeat(np.arange(len(views)), [len(own.species) for own in views])
        self.species, self.xy, self.error, self.share = (
            np.concatenate([getattr(own, name) for own in views])
            for name in ("species", "xy", "error", "share")
        )
        self.elements = np.stack([own.elements for own in views])
        present = np.unique(self.species)
        self._layer = np.searchsorted(present, np.arange(128)).clip(max=len(present) - 1)
        self._nearest = np.zeros((len(views), len(present), self.size, self.size), np.int32)
        pixels = self.pixel(self.xy[:, None] + _AROUND)
        distance = np.linalg.norm(pixels + 0.5 - self.xy[:, None], axis=-1)
        disc, spot = np.unravel_index(np.argsort(-distance, axis=None), distance.shape)
        x, y = pixels[disc, spot].T
        self._nearest[self.view[disc], self._layer[self.species[disc]], y, x] = disc + 1

    def pixel(self, xy: np.ndarray) -> np.ndarray:
        return xy.astype(np.intp).clip(0, self.size - 1)

    def match(self, numbers: np.ndarray, xy: np.ndarray, slack: float) -> np.ndarray:
        """The disc at each of `xy`, [view, atom, copy, 2], or −1."""
        pixel, view = self.pixel(xy), np.arange(len(xy))[:, None, None]
        disc = self._nearest[view, self._layer[numbers][:, None], pixel[..., 1], pixel[..., 0]] - 1
        apart = self.xy[disc] - xy
        near = apart[..., 0] ** 2 + apart[..., 1] ** 2 < (slack + 3 * self.error[disc]) ** 2
        return np.where(near, disc, -1)

    def shares(
        self, numbers: np.ndarray, xy: np.ndarray, px_per_a: np.ndarray, shown: np.ndarray
    ) -> np.ndarray:
        """Of five spots on each of an atom's discs, how many show that element. Hydrogen gets 0."""
        radii = (np.outer(px_per_a, RADII_A[numbers]) - 1).clip(0)[..., None, None, None]
        pixel = self.pixel(xy[..., None, :] + radii * _SPOTS)
        found = self.elements[np.arange(len(xy))[:, None, None, None], pixel[..., 1], pixel[..., 0]]
        return np.asarray((found == shown[:, None, None]).mean((0, 2, 3)) * (numbers != HYDROGEN))

    def bare(self, numbers: np.ndarray, xy: np.ndarray, px_per_a: np.ndarray) -> np.ndarray:
        """Where an atom is not seen, something must hide it, and the background does not."""
        return self.shares(numbers, xy, px_per_a, np.full_like(numbers, HYDROGEN))

    def own_views(self, model: Model, slack: float) -> np.ndarray:
        """For each atom, how many views show a disc of it that is no other atom's."""
        discs = self.match(model.numbers, model.pixels(), max(slack, 0.7))
        claims = np.unique([discs[discs >= 0], np.nonzero(discs >= 0)[1]], axis=1)[0]
        alone = np.bincount(claims, minlength=len(self.xy)) == 1
        return np.asarray(((discs >= 0) & alone[discs]).any(2).sum(0))

    def unexplained(self, model: Model, slack: float) -> tuple[np.ndarray, np.ndarray]:
        """The clear discs that are none of the model's, and all clear ones.

        A gap between discs can pass for most of a hydrogen atom.
        """
        clear = np.flatnonzero(self.share > np.where(self.species == HYDROGEN, 0.9, 0.5))
        return np.setdiff1d(
            clear, self.match(model.numbers, model.pixels(), max(slack, 0.7))
        ), clear
