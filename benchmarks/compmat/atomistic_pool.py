"""Makes the stored pool of LAMMPS dumps and logs, and of saddle searches. It needs `lmp`.

Run `python -m probegym.benchmarks.compmat.atomistic_pool`. Every potential is generated here.
"""

import json
import lzma
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ase.build import bulk
from scipy.optimize import minimize_scalar

from probegym.physics.compmat import metals, zincblende
from probegym.physics.compmat.atomistic_pool import POOL, POOL_VERSION
from probegym.physics.compmat.eam_files import eam_alloy_text
from probegym.physics.compmat.saddles import energy_function, energy_of, find_hop
from probegym.physics.files import atomic_path

_REACH = {"taper_a": 4.0, "cutoff_a": 5.0}
_MODELS: dict[str, dict[str, float]] = {
    "morse": {"depth_ev": 0.35, "alpha_per_a": 1.6, "r0_a": 2.65},
    "eam": {"repulsion_ev": 0.0855, "hopping_ev": 1.224, "p": 10.96, "q": 2.278, "r0_a": 2.556},
}
"""The second is Cleri and Rosato's copper."""


def run_lammps(deck: str, files: Mapping[str, str], output: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {**files, "in.lammps": deck}.items():
            Path(folder, name).write_text(text)
        subprocess.run(["lmp", "-in", "in.lammps"], cwd=folder, check=True, capture_output=True)
        return Path(folder, output).read_text()


def forces(rng: np.random.Generator) -> dict[str, Any]:
    """Stillinger and Weber's silicon, ±10%. LAMMPS's own spatial sort orders the dump's rows."""
    epsilon, sigma, three_body, gamma = (2.1683, 2.0951, 21, 1.2) * rng.uniform(0.9, 1.1, 4)
    a, step = round(4 / 3**0.5 * 2 ** (1 / 6) * sigma, 4), round(rng.uniform(0.01, 0.03), 3)
    crystal = zincblende.cubic_cells("zincblende", a, 2)
    deck = f"""units metal
atom_modify map array sort 1 {a / 2}
read_data {zincblende.DATA}
mass * 28
pair_style sw
pair_coeff * * model.sw Si Si
"""
    frames: list[dict[str, Any]] = []
    for kind in (1, 2):
        atom = int(rng.choice(np.flatnonzero(crystal.numbers == kind))) + 1
        deck += f"group moved{kind} id {atom}\n"
        for move in step * np.kron(np.eye(3), [[1], [-1]]) + 0.0:
            frames.append({"timestep": len(frames), "id": atom, "displacement_a": move.tolist()})
            deck += f"""reset_timestep {len(frames) - 1}
displace_atoms moved{kind} move {" ".join(map(str, move))} units box
run 0 post no
write_dump all custom {zincblende.DUMP} id type x y z fx fy fz modify append yes format float %.8f
displace_atoms moved{kind} move {" ".join(map(str, -move))} units box
"""
    model = f"Si Si Si {epsilon} {sigma} 1.8 {three_body} {gamma} {-1 / 3} 7.049556277 0.6022245584"
    files = {zincblende.DATA: zincblende.supercell_text(a), "model.sw": f"{model} 4 0 0\n"}
    return {"a_a": a, "frames": frames, "dump": run_lammps(deck, files, zincblende.DUMP)}


def vacancy(rng: np.random.Generator) -> dict[str, Any]:
    length = rng.uniform(0.95, 1.15)
    model = metals.scaled(_model(rng, "eam"), np.exp(rng.uniform(-0.5, 0.7)), length)
    element = str(rng.choice(["Cu", "Ni", "Ag", "Au", "Pd", "Pt", "Al"]))
    files = {metals.POTENTIAL_FILE: eam_alloy_text(metals.model_potential(model), element)}
    deck = metals.vacancy_deck(element, round(3.6 * length, 2), int(rng.integers(3, 7)))
    return {"log": run_lammps(deck, files, "log.lammps")}


def hop(rng: np.random.Generator, kind: str, name: str) -> dict[str, Any]:
    """Drawn again until the saddle has one negative mode."""
    model = _model(rng, kind)
    potential, cell = metals.model_potential(model), bulk("X", "fcc", a=3.3)
    crystal = energy_function(potential, cell, [cell.positions], 0.5)

    def cohesion(a: float) -> float:
        stretched = type(crystal)(crystal.potential, crystal.bonds, crystal.cell_a * a / 3.3)
        return float(energy_of(stretched, cell.positions))

    a = round(minimize_scalar(cohesion, (3.5, 3.7), tol=1e-10).x, 6)
    start, end = metals.hop_ends(metals.hop_record(name, a), 1.0)
    found = find_hop(potential, start, end)
    if found.negative_modes != 1 or found.barrier_ev < 0.15:
        return hop(rng, kind, name)
    energy = energy_function(potential, start, found.path_a, 0.5)
    line = np.linspace(found.minimum_a, found.path_a[-1], 21)
    straight = np.array([energy_of(energy, own) for own in line])
    results = {
        "barrier_ev": found.barrier_ev,
        "prefactor_thz": found.prefactor_thz,
        "imaginary_thz": found.imaginary_thz,
        "straight_ev": straight.max() - straight[0],
    }
    if name == "vacancy":
        results |= {
            "cohesion_ev": cohesion(a),
            "formation_ev": straight[0] - len(end) * cohesion(a),
        }
    return {"hop": name, "model": model, "a_a": a} | {k: float(v) for k, v in results.items()}


def _model(rng: np.random.Generator, kind: str) -> dict[str, Any]:
    spread = {name: 0.02 if name == "r0_a" else 0.1 for name in _MODELS[kind]}
    own = {k: round(v * (1 + spread[k] * rng.uniform(-1, 1)), 4) for k, v in _MODELS[kind].items()}
    return {"kind": kind, **own, **_REACH}


def main() -> None:
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        stored = {
            "version": POOL_VERSION,
            "forces": [forces(rng) for _ in range(40)],
            "vacancies": [vacancy(rng) for _ in range(60)],
            "hops": [hop(rng, k, name) for name in ("vacancy", "adatom") for k in 8 * [*_MODELS]],
        }
    with atomic_path(POOL) as scratch:
        scratch.write_bytes(lzma.compress(json.dumps(stored).encode(), preset=9))


if __name__ == "__main__":
    main()
