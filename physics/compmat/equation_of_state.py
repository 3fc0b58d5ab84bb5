"""The third-order Birch-Murnaghan equation of state (F. Birch, Phys. Rev. 71, 809, 1947)."""

from typing import Any, NamedTuple

from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from scipy.constants import elementary_charge

from probegym.physics.checks import numbers
from probegym.physics.errors import InputError

EV_A3_GPA = elementary_charge * 1e21


class EquationOfState(NamedTuple):
    """E = E₀ + (9 V₀ B/16) [(η − 1)³ B′ + (η − 1)² (6 − 4η)], with η = (V₀/V)^⅔."""

    volume_a3: float
    energy_ev: float
    bulk_modulus_gpa: float
    derivative: float

    def at_pressure(self, pressure_gpa: float) -> tuple[float, float]:
        """The volume in Å³ at which −dE/dV is this pressure, and −V dP/dV there in GPa."""
        s: Any = Polynomial([0, 1])  # (V₀/V)^⅓
        stiffening = 1 + 0.75 * (self.derivative - 4) * (s**2 - 1)
        pressure = 1.5 * self.bulk_modulus_gpa * (s**7 - s**5) * stiffening
        roots = (pressure - pressure_gpa).roots()
        stable = [
            r.real for r in roots if not r.imag and r.real > 0 and pressure.deriv()(r.real) > 0
        ]
        if not stable:
            raise InputError(f"The equation of state has no stable volume at {pressure_gpa} GPa.")
        root = min(stable, key=lambda r: abs(r - 1))
        return float(self.volume_a3 / root**3), float(root * pressure.deriv()(root) / 3)


def fit_equation_of_state(volumes_a3: ArrayLike, energies_ev: ArrayLike) -> EquationOfState:
    """The unweighted least-squares fit to the energies of one cell at four or more volumes.

    The energy is a cubic in V^−⅔, so the fit is linear and needs no first guess. The volumes must
    bracket the minimum. The form holds to strains of a few percent in length.
    """
    volumes, energies = numbers("volumes_a3", volumes_a3), numbers("energies_ev", energies_ev)
    if volumes.ndim != 1 or volumes.shape != energies.shape or len(set(volumes[volumes > 0])) < 4:
        raise InputError("Give one energy for each of at least four different positive volumes.")
    if volumes.min() <= 0:
        raise InputError("Volumes must be positive.")
    xs = volumes.astype(float) ** (-2 / 3)
    cubic: Any = Polynomial.fit(xs, energies, 3)
    second, third = cubic.deriv(2), cubic.deriv(3)
    turns = [x.real for x in cubic.deriv().roots() if not x.imag and second(x.real) > 0]
    if not turns or not xs.min() <= (x := turns[0]) <= xs.max():
        raise InputError("The energies have no minimum between the volumes. Widen their range.")
    modulus = 4 / 9 * x**3.5 * second(x) * EV_A3_GPA
    derivative = 4 + 2 / 3 * x * third(x) / second(x)
    return EquationOfState(*map(float, (x**-1.5, cubic(x), modulus, derivative)))
