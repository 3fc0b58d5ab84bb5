"""Sweeps of bias and of height, with the loop held."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

from probegym.kernels.stm import force, surface_state, waves
from probegym.kernels.stm import junction as junctions
from probegym.kernels.stm.junction import CONDUCTANCE_NA_PER_V, CONTACT_OHM, Junction
from probegym.kernels.stm.surface import terrace
from probegym.kernels.stm.surface_state import Band
from probegym.physics.chunks import arrays, over_points
from probegym.physics.stm import channels, sensing
from probegym.physics.stm.area import Area
from probegym.physics.stm.corral import corral_spectrum
from probegym.physics.stm.data import COLUMNS, Spectrum, backward_name
from probegym.physics.stm.state import Acquired, State

_OVERHEAD_S, _STEP_EV, _TABLE = 0.4, 0.002, 8192
_JUMPY_RATE = 0.002


class Sweep(NamedTuple):
    """What both kinds share. A positive `offset_nm` is away from the sample."""

    points: int
    settle_s: float
    integration_s: float
    offset_nm: float
    backward: bool

    @property
    def duration_s(self) -> float:
        return _OVERHEAD_S + self.points * (self.settle_s + self.integration_s) * (
            1 + self.backward
        )

    def times_s(self) -> np.ndarray:
        """From its start, as [direction, point], with the backward sweep in the forward's order."""
        turns = np.arange(self.points) + 0.5
        both = np.stack([turns, 2 * self.points - turns])[: 1 + self.backward]
        return np.asarray(_OVERHEAD_S / 2 + both * (self.settle_s + self.integration_s))


def scattered(area: Area, band: Band, energies_ev: np.ndarray, point_nm: np.ndarray) -> np.ndarray:
    """S at a point of the sample."""
    found, above = np.zeros(len(energies_ev)), energies_ev > band.bottom_ev
    if band.weight and above.any():
        own = area.scatterers(point_nm[None])
        lone = waves.Scatterers(own.terrain, own.lone)
        found[above] = over_points(_once, (energies_ev[above],), band, lone, point_nm, line=256)
        if own.cluster is not None:
            atoms = own.cluster[own.cluster[:, 2] > 0, :2]
            found[above] += corral_spectrum(band, energies_ev[above], atoms, point_nm)
    return found


def distances(area: Area, point_nm: np.ndarray) -> dict[str, float]:
    """From a point of the sample to the nearest atom, and to the nearest scatterer of any kind."""
    atom, defect = (
        float(np.hypot(*(places - point_nm).T).min(initial=math.inf))
        for places in (area.atoms_nm[area.present], area.bumps[:, :2])
    )
    steps = jax.device_get(_terrace(*arrays((area.terrain, point_nm[None]))))[1:]
    return {"atom_nm": atom, "scatterer_nm": min(atom, defect, float(np.min(steps)))}


def bias_sweep(state: State, z_nm: float, biases_v: np.ndarray, sweep: Sweep) -> Acquired:
    """From the height `z_nm`. With the lock-in on, its modulation broadens dI/dV."""
    rng, start_s, times = state.stream("sts"), state.clock_s, sweep.times_s()
    drift, middle = (state.scanner.offset_nm(start_s + t) for t in (0, sweep.duration_s / 2))
    point, modulation_v = state.scanner.position_nm + middle[:2], state.modulation_v * state.lockin
    ends = [0, state.bias_v, biases_v.min() - modulation_v, biases_v.max() + modulation_v]
    table = _local_density(state, point, min(ends) - _STEP_EV, max(ends) + _STEP_EV)
    if state.feedback == "current":
        gap_nm = float(_gap(*arrays((state.junction, table, state.bias_v, state.setpoint_na))))
    else:
        gap_nm = z_nm - drift[2] - float(sensing.shapes(state, point[None])[0]) - state.swing_nm
    gaps = gap_nm + sweep.offset_nm + drift[2] - state.scanner.offset_nm(start_s + times)[..., 2]
    touching = math.log(CONTACT_OHM * CONDUCTANCE_NA_PER_V / 1e9) / (2 * state.kappa)
    columns = np.resize(biases_v, gaps.size), gaps.ravel().clip(touching)
    current, slope = over_points(_tunnel, columns, state.junction, table, line=256)
    if state.lockin:
        slope = over_points(_lock_in, columns, state.junction, table, modulation_v, line=64)
    jumps = _jumps(state, rng, times, 1)
    gain = np.where(jumps, rng.uniform(0.5, 1.6), 1)[0]
    current, slope = (gain * own.reshape(gaps.shape) for own in (current, slope))
    slope = np.where(channels.clipped(state, current), 0, slope)
    noise = channels.SLOPE_NOISE * abs(slope).max() * channels.averaged(sweep.integration_s)
    values = {
        "v": biases_v[None],
        "i": 1e-9 * channels.amplified(state, current, sweep.settle_s + sweep.integration_s, rng),
        "didv": 1e-9 * state.modulation_v * (slope + rng.normal(0, noise, slope.shape)),
    }
    settings = {"Lock-in>Amplitude": f"{state.modulation_v:.6E}"}
    touched = gaps.min() < touching
    own = _finished(state, z_nm, sweep, 1, values, settings, jumps.any(), touched, {})
    silent = not own.void and abs(current).max() < channels.FLOOR_NA
    return dataclasses.replace(own, void="no current flowed") if silent else own


def height_sweep(state: State, z_nm: float, depth_nm: float, sweeps: int, sweep: Sweep) -> Acquired:
    """Inwards from `z_nm` and the offset, as the mean of several sweeps."""
    rng, inwards = state.stream("zspec"), np.linspace(0, -depth_nm, sweep.points)
    heights = z_nm + sweep.offset_nm + inwards
    times = sweep.times_s() + sweep.duration_s * np.arange(sweeps)[:, None, None]
    # The drift is smooth, and so is the tunnelling height along it.
    knots = np.linspace(0, sweeps * sweep.duration_s, 64)
    offsets = state.scanner.offset_nm(state.clock_s + knots)
    way = state.scanner.position_nm + offsets[:, :2]
    reading, (bare, share) = sensing.read(state, way[None]), sensing.clearance(state, way)
    sought, bare, share, drift = (
        np.interp(times, knots, own) for own in (reading.z_nm[0], bare, share, offsets[:, 2])
    )
    z = heights - drift
    closest = z - bare - state.amplitude_nm * state.oscillating - share * state.area.atom_shape[0]
    jumps = _jumps(state, rng, times[0], sweeps)
    current = np.exp(np.minimum(2 * state.kappa * (sought - z), 60))
    current *= math.copysign(reading.current_na, state.bias_v)
    current *= np.where(jumps, rng.uniform(0.5, 1.6, (sweeps, 1, 1)), 1)
    current = channels.amplified(state, current, sweep.settle_s + sweep.integration_s, rng)
    shift, facts = np.zeros(times.shape[1:]), {"past_minimum_nm": -math.inf}
    if state.oscillating:
        shifts = sensing.shift_hz(state, z.ravel(), bare.ravel(), share.ravel()).reshape(z.shape)
        least, nearest = shifts.argmin(), closest.argmin()
        if (
            closest.flat[least] < closest.max() - 0.002
            and shifts.flat[nearest] > shifts.flat[least]
        ):
            facts["past_minimum_nm"] = float(closest.flat[least] - closest.flat[nearest])
        leaps = rng.uniform(0.2, 1, (sweeps, 1, 1)) * rng.choice((-1, 1), (sweeps, 1, 1))
        noise = channels.shift_noise_hz(state, sweep.integration_s * sweeps)
        shift = (shifts + jumps * leaps).mean(0) + rng.normal(0, noise, shift.shape)
    values = {
        "z_rel": 1e-9 * inwards[None],
        "i": 1e-9 * current.mean(0),
        "df": shift,
        "amp": np.full((1, sweep.points), 1e-9 * state.amplitude_nm * state.oscillating),
        "z_abs": 1e-9 * heights[None],
    }
    own = state.world.values
    sensor = {"Center Frequency (Hz)": "frequency_hz", "Stiffness (N/m)": "stiffness_n_per_m"}
    settings = {f"Oscillation Control>{k}": f"{own[v]:.9E}" for k, v in sensor.items() if v in own}
    touched = closest.min() < force.CONTACT_NM
    return _finished(state, z_nm, sweep, sweeps, values, settings, jumps.any(), touched, facts)


def _jumps(state: State, rng: np.random.Generator, times: np.ndarray, sweeps: int) -> np.ndarray:
    """[sweep, direction, point]: whether a restless tip has jumped by then."""
    moment, luck = rng.random((2, sweeps, 1, 1))
    jumpy = state.tip.change_rate > _JUMPY_RATE and not state.withdrawn
    return np.asarray(jumpy & (luck < 0.5) & (times >= times.min() + moment * np.ptp(times)))


def _finished(
    state: State,
    z_nm: float,
    sweep: Sweep,
    sweeps: int,
    values: dict[str, np.ndarray],
    settings: dict[str, str],
    jumped: Any,
    touched: Any,
    facts: dict[str, float],
) -> Acquired:
    start_s, position = state.clock_s, state.scanner.position_nm
    state.clock_s += sweeps * sweep.duration_s
    offset = state.scanner.offset_nm((start_s + state.clock_s) / 2)[:2] + state.tip.apexes[0, :2]
    columns = {COLUMNS[name]: own[0].astype(float) for name, own in values.items()}
    columns |= {
        backward_name(COLUMNS[k]): v[1].astype(float) for k, v in values.items() if len(v) > 1
    }
    numbers = {
        "Z (m)": 1e-9 * z_nm,
        "Z offset (m)": 1e-9 * sweep.offset_nm,
        "Settling time (s)": sweep.settle_s,
        "Integration time (s)": sweep.integration_s,
        "Bias>Bias (V)": state.bias_v,
        "Z-Controller>Setpoint": 1e-9 * state.setpoint_na,
    }
    header = {name: f"{value:.6E}" for name, value in numbers.items()} | settings
    spectrum = Spectrum(columns, (float(position[0]), float(position[1])), header)
    facts = facts | distances(state.area, position + offset)
    reasons = {
        "the tip jumped": jumped,
        "the tip made contact": touched,
        "the tip was withdrawn": state.withdrawn,
    }
    if jumped:
        state.log("sweep_jump")
    if touched:
        state.crash("a sweep met the surface")
    void = next((reason for reason, holds in reasons.items() if holds), "")
    return Acquired(spectrum, state.area, start_s, offset[None], void, facts)


def _local_density(state: State, point_nm: np.ndarray, low_ev: float, high_ev: float) -> Any:
    """ρ as the tip's apexes share it: its ends in energy, and a table between them."""
    apexes, band = state.apexes, state.band
    shares = np.ones(1)
    if len(apexes) > 1:
        single = dataclasses.replace(state.tip, apexes=jnp.array([[0.0, 0, 0, 1]]))
        reach = sensing.shapes(state, point_nm + apexes[:, :2], single) + apexes[:, 2]
        shares = apexes[:, 3] * np.exp(2 * state.kappa * (reach - reach.max()))
    energies = np.linspace(low_ev, high_ev, max(math.ceil((high_ev - low_ev) / _STEP_EV), 8))
    own = [scattered(state.area, band, energies, point_nm + apex[:2]) for apex in apexes]
    fine = np.linspace(low_ev, high_ev, _TABLE)
    between = CubicSpline(energies, shares @ own / shares.sum())(fine)
    return (low_ev, high_ev), _density(*arrays((band, state.tip.width_nm, fine, between)))


@jax.jit
def _density(band: Band, width_nm: Any, energies_ev: Any, scattered: Any) -> Any:
    resolved = surface_state.resolved(band, energies_ev, width_nm)
    return surface_state.density(band, energies_ev, scattered * resolved)


def _tabulated(table: Any) -> junctions.Density:
    (low, high), values = table

    def density(energy_ev: Any) -> Any:
        place = jnp.clip((energy_ev - low) / (high - low) * (_TABLE - 1), 0, _TABLE - 1.001)
        index = place.astype(jnp.int32)
        return values[index] + (place - index) * (values[index + 1] - values[index])

    return density


_terrace = jax.jit(terrace)


@jax.jit
def _gap(junction: Junction, table: Any, bias_v: Any, current_na: Any) -> Any:
    return junctions.gap(junction, _tabulated(table), bias_v, current_na)


def _once(band: Band, lone: waves.Scatterers, point_nm: Any, energies_ev: Any) -> Any:
    return waves.scattered(band, lone, energies_ev, point_nm)


def _tunnel(junction: Junction, table: Any, biases_v: Any, gaps_nm: Any) -> Any:
    return jax.vmap(lambda *own: junctions.tunnel(junction, _tabulated(table), *own))(
        biases_v, gaps_nm
    )


def _lock_in(junction: Junction, table: Any, amplitude_v: Any, biases_v: Any, gaps_nm: Any) -> Any:
    def one(bias_v: Any, gap_nm: Any) -> Any:
        return junctions.lock_in(junction, _tabulated(table), bias_v, gap_nm, amplitude_v)

    return jax.vmap(one)(biases_v, gaps_nm)
