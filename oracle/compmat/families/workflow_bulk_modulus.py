"""From a crystal's name to its bulk modulus under pressure: write decks, run pw.x, and fit."""

import contextlib

import numpy as np

from probegym.oracle.compmat.families.equation_of_state import FORM
from probegym.oracle.compmat.job_files import job_file
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Scalar
from probegym.physics.compmat.decks.write import PSEUDO_DIR
from probegym.physics.compmat.pw_runs import fit_runs, lattice_constant_a, pool, read_pw_run
from probegym.physics.errors import InputError

_STATEMENT = f"""# The bulk modulus of a crystal under pressure

Use Quantum ESPRESSO's `pw.x`, which is installed, to find a cubic crystal's lattice constant and
bulk modulus at the pressure `pressure_gpa` in `job.json`. A positive pressure compresses.

Compute the total energy of the primitive cell at each of `lattice_constants_a`, the edge of the
conventional cubic cell in Å. Keep to the file's pseudopotentials, cutoff, threshold and smearing
(null means fixed occupations), without spin, and leave all else at pw.x's defaults. The k-mesh is
`k_mesh` with the offsets `1 1 1`, on the primitive vectors of `ibrav = {{ibrav}}`.

Fit those energies by unweighted least squares to

    {FORM}

and write `answer.json`:

    {{{{"a_a": 0.0, "bulk_modulus_gpa": 0.0}}}}

`a_a` is the conventional cell's edge in Å where the fitted curve has P = -dE/dV equal to the given
pressure, and is graded to 0.1%. `bulk_modulus_gpa` is -V dP/dV there, and is graded to 1%.
"""
_METHOD = """Write one scf input for each lattice constant; `celldm(1)` is in bohr and `A` in Å.
Diamond and zinc blende have their second atom at (1/4, 1/4, 1/4) of the cube. Each run takes about
a second. Read the line marked `!` (Ry; 1 Ry = 13.605693 eV) and the cell's volume. E is a cubic in
V^(-2/3), so the fit is linear. Then solve P(V) for the volume, with 1 eV/Å³ = 160.21766 GPa.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    series = pool()[rng.integers(len(pool()))]
    settings, inner = series["settings"], 1 + rng.permutation(len(series["a_a"]) - 2)[:5]
    chosen = [0, *sorted(inner), -1]
    runs = [read_pw_run(series["outputs"][i]) for i in chosen]
    try:
        fit = fit_runs(runs)
    except InputError:
        return None
    pressure_gpa = round(fit.bulk_modulus_gpa * rng.uniform(-0.05, 0.18), 2)

    def fields(unit_ev: float | None, at_gpa: float) -> dict[str, float]:
        volume_a3, modulus = (fit_runs(runs, unit_ev) if unit_ev else fit).at_pressure(at_gpa)
        return {
            "a_a": lattice_constant_a(volume_a3, settings["structure"]),
            "bulk_modulus_gpa": modulus,
        }

    truth = fields(None, pressure_gpa)
    if not series["a_a"][1] < truth["a_a"] < series["a_a"][-2]:
        return None
    mistakes = {"pressure ignored": fields(None, 0)}
    with contextlib.suppress(InputError):  # Under tension so soft a crystal has no stable volume.
        mistakes["Ry as eV"] = fields(1.0, pressure_gpa)
    job = settings | {"pseudo_dir": PSEUDO_DIR, "pressure_gpa": pressure_gpa}
    job["lattice_constants_a"] = [series["a_a"][i] for i in chosen]
    rules = [Scalar(field=k, truth=v, rtol=1e-3 if k == "a_a" else 0.01) for k, v in truth.items()]
    statement = _STATEMENT.format(ibrav=-3 if settings["structure"] == "bcc" else 2)
    return numeric_problem(statement, _METHOD, job_file(job), rules, mistakes)
