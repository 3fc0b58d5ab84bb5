"""A Birch-Murnaghan fit to stored outputs of pw.x, one of which did not converge."""

import numpy as np

from probegym.oracle.compmat.job_files import job_file
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Label, Scalar
from probegym.physics.compmat.equation_of_state import EquationOfState
from probegym.physics.compmat.pw_runs import fit_runs, lattice_constant_a, pool, read_pw_run
from probegym.physics.errors import InputError

FORM = "E = E0 + (9 V0 B / 16) [(η - 1)³ B' + (η - 1)² (6 - 4η)],   η = (V0 / V)^(2/3)"
_STATEMENT = f"""# Fit an equation of state to pw.x outputs

`runs/` holds total-energy runs of Quantum ESPRESSO's pw.x on the primitive cell of a cubic crystal,
at several volumes. Paths, timings, k-points and bands were cut from them. `job.json` names the
crystal.

Exactly one run did not reach the self-consistency that it was asked for. Leave it out, and fit the
others' total energies, as pw.x reports them, by unweighted least squares to

    {FORM}

Write `answer.json`:

    {{"a0_a": 0.0, "bulk_modulus_gpa": 0.0, "derivative": 0.0, "rejected_run": "run_0.out"}}

`a0_a` is the edge of the conventional cubic cell at V0, in Å, and is graded to 0.1%. B, in GPa, and
the pure number B' are graded to 1%. `rejected_run` is a file's name, without its folder.
"""
_METHOD = """Take each run's `unit-cell volume` (bohr³) and its last `total energy` (Ry; 1 Ry =
13.605693 eV). Compare its last `estimated scf accuracy` with its threshold: pw.x can be told to
claim convergence regardless. E is a cubic in V^(-2/3), so the fit is linear. The conventional cell
holds two primitive cells for bcc, and four for fcc, diamond and zinc blende. 1 eV/Å³ = 160.21766
GPa.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    series = pool()[rng.integers(len(pool()))]
    crystal = {key: series["settings"][key] for key in ("formula", "structure")}
    spoilt, bad = series["unconverged"][rng.integers(len(series["unconverged"]))]
    others = [text for i, text in enumerate(series["outputs"]) if i != spoilt]
    texts = [bad, *(others[i] for i in rng.permutation(len(others))[: rng.integers(6, 9)])]
    names, runs = (
        [f"run_{i + 1}.out" for i in rng.permutation(len(texts))],
        [*map(read_pw_run, texts)],
    )
    try:
        fit, kept = fit_runs(runs[1:]), fit_runs(runs)
    except InputError:
        return None
    if not 2.5 < fit.derivative < 6:
        return None

    def fields(own: EquationOfState) -> dict[str, float]:
        return {
            "a0_a": lattice_constant_a(own.volume_a3, crystal["structure"]),
            "bulk_modulus_gpa": own.bulk_modulus_gpa,
            "derivative": own.derivative,
        }

    rules = [
        *(
            Scalar(field=k, truth=v, rtol=1e-3 if k == "a0_a" else 0.01)
            for k, v in fields(fit).items()
        ),
        Label(field="rejected_run", truth=names[0]),
    ]
    files = job_file(crystal) | {
        f"runs/{name}": text for name, text in sorted(zip(names, texts, strict=True))
    }
    mistakes = {"Ry as eV": fields(fit_runs(runs[1:], 1.0)), "bad run kept": fields(kept)}
    return numeric_problem(_STATEMENT, _METHOD, files, rules, mistakes)
