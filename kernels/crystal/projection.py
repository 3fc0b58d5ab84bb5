"""Orthographic cameras. Vectors are rows: (u, v, depth) = p·R, and larger depth is nearer."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.numerics import matmul


def rotation(angles_deg: Float[Array, " 3"]) -> Float[Array, "3 3"]:
    """R = Rx(α)·Ry(β)·Rz(γ), whose columns point right, up and toward the viewer.

    It is ASE's rotation "αx,βy,γz".
    """
    turned = jnp.eye(3, dtype=angles_deg.dtype)
    for axis, angle in enumerate(jnp.radians(angles_deg)):
        i, j, cos, sin = (axis + 1) % 3, (axis + 2) % 3, jnp.cos(angle), jnp.sin(angle)
        turn = jnp.eye(3, dtype=angles_deg.dtype).at[(i, i, j, j), (i, j, i, j)]
        turned = matmul(turned, turn.set(jnp.stack([cos, sin, -sin, cos])))
    return turned


def project(points: Float[Array, "... 3"], camera: Float[Array, "3 out"]) -> Array:
    """Points in a camera's frame."""
    return matmul(points, camera)


def meeting(
    first: Float[Array, "... 2"], second: Float[Array, "... 2"], cameras: Float[Array, "2 3 3"]
) -> tuple[Float[Array, "... 3"], Float[Array, "..."]]:
    """Where the rays through a point of each of two views come closest, and their signed gap."""
    both = jnp.concatenate(jnp.broadcast_arrays(first, second), axis=-1)
    planes = jnp.concatenate([cameras[0, :, :2], cameras[1, :, :2]], axis=1)
    shared = jnp.cross(cameras[0, :, 2], cameras[1, :, 2])
    along = project(shared / jnp.linalg.norm(shared), planes) * jnp.array(
        [1, 1, -1, -1], both.dtype
    )
    return matmul(both, unprojection(planes)), matmul(both, along[:, None])[..., 0]


def unprojection(planes: Float[Array, "3 coordinate"]) -> Float[Array, "coordinate 3"]:
    """The matrix that takes image coordinates, side by side, to their least-squares point."""
    normal = matmul(planes, planes.T)
    cofactors = jnp.cross(jnp.roll(normal, -1, axis=0), jnp.roll(normal, -2, axis=0))
    return matmul(planes.T, cofactors / jnp.sum(normal[0] * cofactors[0]))
