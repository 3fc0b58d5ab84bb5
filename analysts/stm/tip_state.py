"""A network that tells a tip's faults from how adatoms look, and from a spectrum."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from probegym.analysts.checkpoints import shipped, trained_weights
from probegym.analysts.parameters import network_with, parameters_of, shapes_of
from probegym.analysts.stm import images
from probegym.analysts.stm.atoms import find_atoms
from probegym.analysts.stm.dispersion import conductance
from probegym.kernels.numerics import Number
from probegym.kernels.stm.tip import STATES
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.stm.closeup import BIASES_V, LINE_S, PIXELS, PLACES_NM, SIZE_NM, Look
from probegym.physics.stm.data import Frame, Spectrum

FORMAT, FORMAT_VERSION = "probegym/stm-tip-classifier", 1
FAULTS = STATES[1:]
FASTEST_NM_S = 600.0
_MOST_ATOMS, _WIDEST_NM, _MOST_NM3 = 32, 0.85, 0.022


class Glimpse(NamedTuple):
    """An atom's surroundings in nm; the logarithm of the forward noise over the backward; the
    largest jump between rows; a spectrum as in `Look`, or zeros; and the pixel in nm and the
    speed in nm/s, which both stretch an atom along the line."""

    patch: Float[Array, "row column"]
    restless: Float[Array, ""]
    jump_nm: Float[Array, ""]
    spectrum: Float[Array, " bias"]
    scan: Float[Array, "2"]


class Diagnosis(NamedTuple):
    """The likeliest state, and the chance of each fault. Without a spectrum `dirty` is left out."""

    state: str
    chances: dict[str, float]


class Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.near = nnx.Conv(3, 12, (4, 4), 2, rngs=rngs)
        self.far = nnx.Conv(12, 16, (3, 3), 2, rngs=rngs)
        self.shape = nnx.Linear(16 * 8 * 8 + 8 * 8 + 2, 48, rngs=rngs)
        self.spectrum = nnx.Linear(len(BIASES_V), 32, rngs=rngs)
        self.mix = nnx.Linear(48 + 32 + 2, 48, rngs=rngs)
        self.last = nnx.Linear(48, len(FAULTS), rngs=rngs)

    def __call__(self, seen: Glimpse) -> Array:
        """The logit of each fault."""
        patch, middle = seen.patch / 0.03, slice(PIXELS // 2 - 4, PIXELS // 2 + 4)
        scan, tall = (
            (seen.scan - jnp.array([0.3, 0])) / jnp.array([0.15, 300]),
            jnp.arcsinh(3 * patch),
        )
        layers = jnp.stack([tall, tall * scan[0], tall * scan[1]], -1)
        around = nnx.silu(self.far(nnx.silu(self.near(layers))))
        shape = self.shape(jnp.concatenate([around.ravel(), patch[middle, middle].ravel(), scan]))
        spectrum = self.spectrum(4 * (seen.spectrum - seen.spectrum.mean()))
        signs = jnp.stack([jnp.tanh(4 * seen.restless), jnp.tanh((seen.jump_nm / 0.02) ** 2)])
        both = jnp.concatenate([nnx.silu(shape), nnx.silu(spectrum), 3 * signs])
        return self.last(nnx.silu(self.mix(both)))


def new_weights(seed: int = 0) -> Any:
    return parameters_of(Network(nnx.Rngs(seed)))


@jax.jit
def logits(weights: Any, seen: Glimpse) -> Array:
    return network_with(weights, Network)(seen)


def load_weights(folder: PathLike | None = None) -> Any:
    """The shipped weights, or those that `train_tip_classifier` left in a folder."""
    if not folder:
        return _shipped()
    return trained_weights(folder, {FORMAT: FORMAT_VERSION}, shapes_of(Network))


@functools.cache
def _shipped() -> Any:
    return load_weights(shipped("analysts.stm", "tip_classifier"))


def glimpse(look: Look, line_s: Number = LINE_S) -> Glimpse:
    """Of a close-up with an atom at its centre."""
    border = (look.forward[:, :3].mean(1) + look.forward[:, -3:].mean(1)) / 2
    jump = jnp.abs(jnp.diff(border)).max()
    scan = jnp.array([SIZE_NM / PIXELS, SIZE_NM / line_s], jnp.float32)
    return Glimpse(
        look.forward - border[:, None], _restless(look[0], look[1]), jump, look.spectrum, scan
    )


def spans_the_tips_states(spectrum: Spectrum) -> bool:
    return bool(spectrum["v"].min() <= -0.55 and spectrum["v"].max() >= 0.55)


def diagnose(
    frame: Frame,
    spectrum: Spectrum | None = None,
    avoid: tuple[np.ndarray, float] | None = None,
    weights: PathLike | None = None,
    least: int = 1,
) -> Diagnosis:
    """From the median look of a frame's adatoms, `least` or more, but for those in the disc
    `avoid`.

    A spectrum should be of the bare terrace, from −0.55 to 0.55 V or further.
    """
    atoms, raster = find_atoms(frame, SIZE_NM / 2), frame.raster
    inside = abs((atoms.positions_nm - raster.center_nm) @ raster.axes.T) + 0.4 * SIZE_NM
    own = (atoms.widths_nm < _WIDEST_NM) & (inside < np.divide(raster.size_nm, 2)).all(1)
    # An adatom of a blunt tip is low as well as wide, and a defect is not.
    own &= atoms.heights_nm * atoms.widths_nm**2 < _MOST_NM3
    if avoid is not None:
        own &= np.hypot(*(atoms.positions_nm - avoid[0]).T) > avoid[1]
    if own.sum() < least or raster.pixel_nm.max() > 0.5:
        raise InputError(
            f"Telling a tip needs {least} or more adatoms 4 nm inside a frame, at 0.5 nm a pixel "
            "or less."
        )
    square = PLACES_NM.reshape(PIXELS, PIXELS, 2) @ frame.raster.axes
    z = images.without_plane(images.heights(frame))
    patches = images.sampled(
        frame, z, atoms.positions_nm[own][:_MOST_ATOMS, None, None] + square, 3
    )
    patch = np.median([images.without_plane(one) for one in patches], 0)
    both = [1e9 * one for one in frame.images["z"].values()]
    slopes = np.zeros_like(BIASES_V)
    if spectrum is not None:
        biases, order = spectrum["v"], spectrum["v"].argsort()
        if not spans_the_tips_states(spectrum):
            raise InputError(
                "Telling a dirty tip needs a spectrum from −0.55 to 0.55 V or further."
            )
        slopes = np.interp(BIASES_V, biases[order], conductance(spectrum)[order]).astype("f4")
        slopes /= slopes.mean()
    # One jump in a long frame is no sign of a restless tip.
    jumps = np.sort(abs(images.row_jumps(both[0])))[-2]
    scan = raster.pixel_nm[0], min(raster.size_nm[0] / raster.line_time_s, FASTEST_NM_S)
    parts: tuple[Any, ...] = patch, _restless(both[0], both[-1]), jumps, slopes, np.nan_to_num(scan)
    seen = Glimpse(*(jnp.asarray(own, jnp.float32) for own in parts))
    odds = np.asarray(jax.nn.sigmoid(logits(load_weights(weights), seen))).tolist()
    chances = dict(zip(FAULTS, odds[: 3 + (spectrum is not None)], strict=False))
    worst = max(chances, key=chances.__getitem__)
    return Diagnosis(worst if chances[worst] > 0.5 else STATES[0], chances)


def _restless(forward: Any, backward: Any) -> Any:
    xp = forward.__array_namespace__()
    noise = (xp.minimum(abs(xp.diff(own, n=3, axis=1)), 0.04).mean() for own in (forward, backward))
    there, back = (xp.log(own + 1e-9) for own in noise)
    return there - back
