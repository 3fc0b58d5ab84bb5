"""An instrument as a pure function of its parameters, for `jit`, `vmap` and `grad`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from probegym.kernels.batching import in_turn
from probegym.kernels.neutron.tally import Reading, Sums, merged, reading, sums
from probegym.physics.devices import sharded, staying
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron.components.monitors import Axis, Counted
from probegym.physics.neutron.histograms import Limits, Tally, auto_limits, tally
from probegym.physics.neutron.layout import set_up
from probegym.physics.neutron.run import InstrumentLike, as_instrument, check_rays
from probegym.physics.neutron.slopes import choose_steps
from probegym.physics.neutron.transport import Block, Transport
from probegym.physics.seeds import fold

REPLICATES = 16
_WIDTH, _CARD_WIDTHS = 256, (2**10, 2**15)
_PILOT_RAYS = 2**22
_CPU_BLOCK = REPLICATES * _WIDTH

Readings = dict[str, Reading]
Values = Mapping[str, Any]


class Beamline:
    """`beamline({"exit_w": 0.03}, key)["spot"].std`, with `values` for the parameters left out.

    `jax.grad` gives the gradient of the expected value, from rays traced in pairs a step to either
    side. `steps` are by default chosen at `values` by a pilot run. Values that are invalid, or that
    would change a count, a switch or a shape, give NaN. Only `monitors` are read, by default all.
    Here `events` are per ray traced.
    """

    def __init__(
        self,
        instrument: InstrumentLike,
        values: Values | None = None,
        *,
        monitors: Sequence[str] | None = None,
        steps: Mapping[str, float] | None = None,
        gravity: bool = False,
    ) -> None:
        self.setup = set_up(as_instrument(instrument), values, gravity)
        self.monitors = tuple(self.setup.monitors if monitors is None else monitors)
        self._steps = dict(steps or {})
        for name in self.monitors:
            if name not in self.setup.monitors:
                raise unknown_name("monitor", name, self.setup.monitors)
            if any(axis.auto for axis in self.setup.monitors[name].axes()):
                raise InputError(f"{name} has auto limits, which need `trace`. Give it limits.")

    def __call__(
        self,
        values: Values,
        key: Array,
        rays: Any = 2**16,
        *,
        enough: Callable[[Readings, Array, Any], Array] | None = None,
        goal: Any = (),
        pairs: int | None = None,
    ) -> Readings:
        """Trace `rays` rays, rounded up to whole blocks; or fewer, once `enough(readings, traced,
        goal)`.

        A gradient traces `pairs` pairs for each parameter. By default they share `rays`, so that
        it costs two to four runs however many there are.
        """
        if not isinstance(rays, jax.Array):
            rays = min(check_rays(rays), 2**30)

        def measure(values: Values, key: Array, rays: Any, goal: Any) -> Readings:
            # Where it may stop early, it must look after the same rays on any device.
            width = _WIDTH if _on_cpu() or enough else _card_width(most)

            def one(values: Values, key: Array, rays: Array, goal: Any) -> Readings:
                stop = None if enough is None else lambda own, traced: enough(own, traced, goal)
                return self._read(values, values, key, rays, REPLICATES, width, stop)

            return in_turn(one)(values, key, jnp.asarray(rays, jnp.int32), goal)

        def derivative(primals: Any, tangents: Any) -> tuple[Readings, Readings]:
            moved = {k: t for k, t in tangents[0].items() if not isinstance(t, SymbolicZero)}
            if not moved:
                found = measure(*primals)
                return found, jax.tree.map(jnp.zeros_like, found)
            each = pairs or max(most // len(moved), _WIDTH)
            slopes = self.slopes(
                primals[0], list(moved), fold(jax.random.wrap_key_data(primals[1]), "slopes"), each
            )
            change = jnp.stack(list(moved.values()))
            return measure(*primals), jax.tree.map(
                lambda slope: jnp.tensordot(change, slope, 1, precision="highest"), slopes
            )

        most = 2**16 if isinstance(rays, jax.Array) else rays
        differentiable = jax.custom_jvp(measure)
        differentiable.defjvp(derivative, symbolic_zeros=True)
        with staying((values, key)):
            return differentiable(self._checked(values), jax.random.key_data(key), rays, goal)

    def slopes(self, values: Values, names: Sequence[str], key: Array, pairs: int) -> Readings:
        """Each reading's derivatives, with a row for each name. Those of the errors are zero.

        Where a step to one side is invalid, the value itself stands in for that side.
        """
        values = self._checked({name: self.setup.values.get(name) for name in names} | dict(values))
        steps = np.array([self.step(name) for name in names], np.float32)
        width = min(1 << (pairs - 1).bit_length(), _CPU_BLOCK if _on_cpu() else 2**14)

        def pair(index: Array) -> Readings:
            def shifted(size: Any) -> Values:
                moved = {n: values[n] + jnp.where(index == k, size, 0) for k, n in enumerate(names)}
                return values | moved

            sizes = jnp.asarray(steps)[index] * jnp.array([-1, 1], jnp.float32)
            valid = jax.vmap(lambda size: self._placed(shifted(size))[1]())(sizes)
            sizes = jnp.where(valid, sizes, 0)
            both = jax.vmap(
                lambda own, twin: self._read(
                    shifted(own),
                    shifted(twin),
                    jax.random.key_data(fold(key, index)),
                    pairs,
                    1,
                    width,
                )
            )(sizes, sizes[::-1])
            found: Readings = jax.tree.map(lambda x: (x[1] - x[0]) / (sizes[1] - sizes[0]), both)
            return found

        def several(indices: Array) -> Readings:
            count = len(indices)
            together = max(_CPU_BLOCK // (2 * width), 1) if _on_cpu() else count
            together = max(k for k in range(1, together + 1) if count % k == 0)
            own = jax.lax.map(jax.vmap(pair), indices.reshape(-1, together))
            flat: Readings = jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), own)
            return flat

        found = sharded(several, jnp.arange(len(names)))
        errors = ("error", "mean_error", "std_error")
        return {
            name: dataclasses.replace(own, **{e: jnp.zeros_like(getattr(own, e)) for e in errors})
            for name, own in found.items()
        }

    def step(self, name: str) -> float:
        """How far to either side a gradient looks."""
        if name not in self._steps:
            with jax.core.eval_context():
                limits, run = self._pilot
                self._steps |= choose_steps(self.setup, [name], limits, run, _PILOT_RAYS)
        return self._steps[name]

    @functools.cached_property
    def _pilot(self) -> tuple[Limits, dict[str, Tally]]:
        limits = auto_limits(self.setup, 0)
        return limits, tally([(self.setup, self.setup)], _PILOT_RAYS, 0, limits)[0]

    def _checked(self, values: Values) -> dict[str, Array]:
        for name, value in values.items():
            if name not in self.setup.values:
                raise unknown_name("parameter", name, self.setup.values)
            if jnp.ndim(value):
                raise InputError(f"{name} must be one number. For a batch, use jax.vmap.")
        return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}

    def _placed(self, values: Values) -> Any:
        return self.setup.layout.placed(self.setup.values | dict(values))

    def _read(
        self,
        values: Values,
        twin: Values,
        key: Array,
        rays: Any,
        rows: int,
        width: int,
        enough: Callable[[Readings, Array], Array] | None = None,
    ) -> Readings:
        def record(tallies: Any, name: str, axes: list[Axis], counted: Counted) -> Any:
            centres = [
                axis.low + (bins + 0.5) * ((axis.high - axis.low) / axis.bins)
                for axis, bins in zip(axes, counted.bins, strict=True)
            ]
            return tallies | {
                name: merged(tallies[name], sums(counted.weight, counted.share, centres))
            }

        def readings(rounds: Array, tallies: dict[str, Sums]) -> Readings:
            count = (jnp.maximum(rounds, 1) * width).astype(jnp.float32)
            found = {name: reading(own, count) for name, own in tallies.items()}
            return {
                n: dataclasses.replace(r, events=r.events / (rows * count))
                for n, r in found.items()
            }

        def replicates(seeds: Array) -> tuple[Array, dict[str, Sums]]:
            def one_more(state: Any) -> Any:
                rounds, used = state[0] + 1, jnp.full(count, width)
                first = jnp.full(count, state[0] * width, jnp.uint32)
                tallies = transport(state[1], Block(seeds, first, used, width))
                if enough is None:
                    return rounds, tallies, jnp.asarray(False)
                return rounds, tallies, enough(readings(rounds, tallies), rounds * (rows * width))

            count, zeros = len(seeds), functools.partial(jnp.zeros, dtype=jnp.float32)
            empty = {
                name: Sums(*(zeros(count),) * 2, *(zeros((count, len(own))),) * 2)
                for name, own in axes.items()
            }
            rounds, tallies, _ = jax.lax.while_loop(
                lambda state: (state[0] * (rows * width) < rays) & ~state[2] & fits,
                one_more,
                (jnp.int32(0), empty, jnp.asarray(False)),
            )
            return jnp.full(count, rounds), tallies

        placed, valid = self._placed(values)
        axes = {
            p.component.name: p.part.axes() for p in placed if p.component.name in self.monitors
        }
        transport = Transport(placed, axes, record, twin=self._placed(twin)[0], split=False)
        seeds = jax.random.bits(jax.random.wrap_key_data(key), (rows, 2), jnp.uint32)
        fits = valid()
        # Whether there are enough is asked of all replicates at once.
        rounds, tallies = replicates(seeds) if enough else sharded(replicates, seeds)
        fits = valid()  # The components have by now asked all that they will.
        found = readings(rounds[0], tallies)
        marked: Readings = jax.tree.map(lambda leaf: jnp.where(fits, leaf, jnp.nan), found)
        return marked


def _card_width(rays: int) -> int:
    """Wide enough to fill a card, yet a long run is rounded up by an eighth at most."""
    return int(np.clip(1 << (rays // (16 * REPLICATES)).bit_length(), *_CARD_WIDTHS))


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
