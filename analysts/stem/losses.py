"""What each network is trained to do."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from probegym.analysts.stem.examples import Example, example
from probegym.analysts.stem.lattice import sample
from probegym.analysts.stem.networks import SPECIMENS, Networks
from probegym.analysts.stem.scenes import Scene
from probegym.analysts.stem.view import View, sketch, view
from probegym.physics.seeds import fold
from probegym.physics.stem.measurement import TILE_PX

_CANDIDATES = 12
_TARGET_A = 0.36
_SAME_A = 0.6


def losses(nets: Networks, scenes: dict[str, Scene], key: Array) -> dict[str, Array]:
    """Each network's loss on a batch of crystal, particle and strange scenes."""
    crystals, particles, views, specimens = _inputs(scenes, key)
    own = _first(views, len(crystals.known))
    routes = nets.router(views.glance, views.traits)[0]
    phases = nets.phases(own.glance, own.traits)[0]
    sure = crystals.phases**3 / jnp.maximum(jnp.sum(crystals.phases**3, 1, keepdims=True), 1e-6)
    return {
        "finder": _finder_loss(nets, crystals, own),
        "defects": _defect_loss(nets, crystals, own),
        "phases": optax.softmax_cross_entropy(phases, sure).mean(),
        "particles": _particle_loss(nets, particles),
        "router": optax.softmax_cross_entropy(routes, specimens).mean(),
    }


def router_features(nets: Networks, scenes: dict[str, Scene], key: Array) -> tuple[Array, Array]:
    """The router's hidden layer on some examples, and their classes as rows of weights."""
    *_, views, specimens = _inputs(scenes, key)
    return nets.router(views.glance, views.traits)[1], specimens


def _inputs(scenes: dict[str, Scene], key: Array) -> tuple[Example, Example, View, Array]:
    """Only a quarter of the particle tiles get a whole view, which the router alone needs."""
    joined = jax.tree.map(
        lambda *parts: jnp.concatenate(parts),
        *(scenes[k] for k in ("crystal", "strange", "particle")),
    )
    keys = jax.random.split(fold(key, "examples"), len(joined.known))
    examples = jax.lax.map(lambda pair: example(*pair), (joined, keys))
    crystal, strange = len(scenes["crystal"].known), len(scenes["strange"].known)
    particles = jax.tree.map(lambda leaf: leaf[crystal + strange :], examples)
    routed = len(particles.known) // 4
    depth = _leading(particles.particles[:routed])[1]
    specimens = jnp.concatenate(
        [
            jnp.full(crystal, SPECIMENS.index("crystal")),
            jnp.full(strange, SPECIMENS.index("unfamiliar")),
            jnp.select(
                [depth > 0.1, depth < -0.1],
                [SPECIMENS.index("particle"), SPECIMENS.index("featureless")],
                -1,
            ),
        ]
    )
    views = jax.lax.map(view, _first(examples.frame, crystal + strange + routed))
    return _first(examples, crystal), particles, views, jax.nn.one_hot(specimens, len(SPECIMENS))


def _finder_loss(nets: Networks, crystals: Example, views: View) -> Array:
    """Each member sees its own share of the batch, so that they differ where data are few."""
    pixels = jnp.arange(TILE_PX, dtype=jnp.float32)
    width = jnp.maximum(_TARGET_A / views.pixel_a, 1.3)[:, None, None, None]
    squares = ((crystals.columns[..., None] - pixels[None, None, None]) / width) ** 2
    bells = jnp.exp(-0.5 * jnp.minimum(squares, 40))
    targets = jnp.einsum("ncx,ncy->nyx", bells[:, :, 0], bells[:, :, 1]).clip(0, 1)
    total, members = jnp.float32(0), len(nets.finders)
    for member, finder in enumerate(nets.finders):
        own = slice(member % len(targets), None, members)
        logits = finder(jax.tree.map(lambda leaf: leaf[own], views))  # noqa: B023
        errors = optax.sigmoid_binary_cross_entropy(logits, targets[own]).mean(axis=(1, 2))
        total += jnp.mean(errors * crystals.known[own, 0])
    return total / members  # type: ignore[no-any-return]


def _defect_loss(nets: Networks, crystals: Example, views: View) -> Array:
    def candidates(seen: View, defects: Array) -> tuple[Array, ...]:
        oddness = jnp.where(seen.heights > 0.1, abs(sample(seen.z, seen.peaks)), -1)
        oddness, chosen = jax.lax.top_k(oddness, _CANDIDATES)
        at = seen.peaks[chosen]
        apart_a = seen.pixel_a * jnp.linalg.norm(at[:, None] - defects[None, :, :2], axis=2)
        labels = jnp.where(apart_a.min(axis=1) < _SAME_A, defects[apart_a.argmin(axis=1), 2], 0)
        return *seen.around(at), labels.astype(jnp.int32), oddness >= 0

    batches = jax.lax.map(lambda pair: candidates(*pair), (views, crystals.defects))
    patches, traits, labels, real = (leaf.reshape(-1, *leaf.shape[2:]) for leaf in batches)
    errors = optax.softmax_cross_entropy(nets.defects(patches, traits), jax.nn.one_hot(labels, 3))
    loss: Array = jnp.mean(errors * real * jnp.repeat(crystals.known[:, 1], _CANDIDATES))
    return loss


def _particle_loss(nets: Networks, examples: Example) -> Array:
    out = nets.particle(jax.lax.map(sketch, examples.frame))
    truth, depth = _leading(examples.particles)
    seen = depth > 0.03
    truth = jnp.where(seen[:, None], truth, 1)
    missed = abs(out["centre"] - truth[:, :2]).sum(axis=1)
    # The error's own scale is learned apart, so that hard tiles still teach the position.
    scale = jax.lax.stop_gradient(out["error"])
    located = missed / jnp.sqrt(scale) + 0.3 * (
        jax.lax.stop_gradient(missed) / out["error"] + 2 * jnp.log(out["error"])
    )
    sized = abs(out["log_diameter"] - jnp.log(truth[:, 2])) / jnp.sqrt(scale)
    kinds = jax.nn.one_hot(truth[:, 3].astype(jnp.int32), out["morphology"].shape[1])
    named = optax.softmax_cross_entropy(out["morphology"], kinds)
    present = optax.sigmoid_binary_cross_entropy(out["logit"], seen.astype(jnp.float32))
    loss: Array = jnp.mean(present + seen * (located + 0.5 * sized + 0.5 * named))
    return loss


def _leading(particles: Array) -> tuple[Array, Array]:
    """Of each tile, the particle that reaches furthest into it, and how far, in tile widths."""
    centres, diameters = particles[..., :2] / TILE_PX - 0.5, particles[..., 2:3] / TILE_PX
    depth = diameters[..., 0] / 2 - jnp.linalg.norm(jnp.maximum(abs(centres) - 0.5, 0), axis=-1)
    rows = jnp.concatenate([centres, diameters, particles[..., 3:]], axis=-1)
    return rows[jnp.arange(len(rows)), depth.argmax(axis=1)], depth.max(axis=1)


def _first(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[:count], tree)
