"""The ideal observer: a likelihood-ratio test that knows every site and template. Privileged.

At each host column it weighs every variant against that column without a defect, with all else in
the tile known exactly, an alloy's ordinary dopants included. It judges only the sites that lie
on the tile's pixels.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.neighbours import find_within
from probegym.kernels.numerics import matmul
from probegym.kernels.stem.render import render_stamps
from probegym.physics.compiling import chunk_jit
from probegym.physics.stem.measurement import TILE_PX, Findings, Frame
from probegym.physics.stem.worlds.crystal import CrystalWorld

_PATCH_A = 4.0


@chunk_jit
def ideal_findings(world: CrystalWorld, frame: Frame, rate: float) -> Findings:
    """The sites of a frame that are likelier defective than not, if `rate` of all sites are."""
    responses, field = world.responses, world.field
    cell, pixel_a = responses.specimen.repeats_a[:, :2], 10 * frame.pixel_nm
    dual = np.linalg.inv(cell)
    reach = np.ceil(5 * TILE_PX * field.pixel_nm * abs(dual).sum(axis=0)).astype(int) + 1
    cells = np.indices(tuple(2 * reach + 1)).reshape(2, -1).T - reach
    under = jnp.floor(matmul(10 * frame.centre_nm - world.origin_a, dual))
    corner_a = world.origin_a + matmul(under, cell)
    offsets_a = (cells @ cell)[:, None] + responses.hosts.positions_a
    sites_nm = (corner_a[None] + offsets_a.reshape(-1, 2).astype(np.float32)) / 10
    hosts = np.tile(np.arange(len(responses.hosts.numbers)), len(cells))
    of_host = np.array([variant.host for variant in responses.variants])
    types = jnp.array([variant.type for variant in responses.variants], jnp.int32)
    side = int(_PATCH_A / (10 * field.pixel_nm))
    clean = frame.electrons * world.render(frame.centre_nm, frame.pixel_nm)[0]

    def judge(site: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        site_nm, host, mark = site
        at = (site_nm - frame.centre_nm) / frame.pixel_nm + TILE_PX // 2
        x, y = jnp.clip(jnp.round(at).astype(jnp.int32) - side // 2, 0, TILE_PX - side)
        xs_a, ys_a = (
            (first + jnp.arange(side) - at[k]) * pixel_a for k, first in enumerate((x, y))
        )
        stamps = frame.electrons * jax.vmap(
            lambda variant: render_stamps(
                world.stamps, jnp.zeros((1, 2)), variant[None], xs_a, ys_a
            )
        )(jnp.arange(len(of_host)))
        counts, truth = (
            jax.lax.dynamic_slice(image, (y, x), (side, side))
            for image in (frame.electrons * frame.tile, clean)
        )
        null = jnp.maximum(truth - (mark >= 0) * stamps[world.variants[mark]], 1e-3)
        means = jnp.maximum(null[None] + stamps, 1e-3)
        ratios = jnp.sum(counts[None] * jnp.log(means / null[None]) - means + null[None], (1, 2))
        ratios = jnp.where(of_host == host, ratios, -jnp.inf)
        odds = jax.nn.logsumexp(ratios) + jnp.log(rate / jnp.sum(of_host == host))
        return types[ratios.argmax()], (odds > 0) & (
            abs(at - TILE_PX / 2 + 0.5) < TILE_PX / 2
        ).all()

    marks = find_within(world.marks.points, sites_nm)
    return Findings(sites_nm, *jax.lax.map(judge, (sites_nm, hosts, marks), batch_size=32))
