import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import probegym as pg
from probegym.kernels.numerics import power
from probegym.kernels.stem.atom import Atom, lobato, transmission_spectra
from probegym.kernels.stem.grid import Grid
from probegym.kernels.stem.optics import (
    annular_detectors,
    probe_spectrum,
    propagators,
    wavelength_a,
)
from probegym.kernels.stem.potential import Layer, slice_fields, strict_irfft2, superpose
from probegym.physics.stem.plan import lobato_table

GRID = Grid((240, 256), jnp.array([32.0, 30.0]))
ENERGY = jnp.float32(200)


def centroid(spectrum):
    """The mean (x, y) of the wave, and its variance along each."""
    intensity = np.fft.fftshift(power(jnp.fft.ifft2(spectrum)))
    intensity /= intensity.sum()
    y, x = (np.indices(GRID.shape) - np.array([120, 128])[:, None, None]) * 0.125
    return np.array([(intensity * v).sum() for v in (x, y, x * x, y * y)])


def spectrum_of(**aberrations):
    return probe_spectrum(pg.Microscope(**aberrations).probe, GRID)


def test_wavelengths_are_the_textbook_ones():
    assert [wavelength_a(e) for e in (100.0, 200.0, 300.0)] == pytest.approx(
        [0.037014, 0.025079, 0.019687], rel=3e-5
    )


def test_every_scattering_factor_tends_to_rutherfords():
    k = jnp.array([300.0])
    for number, coefficients in lobato_table().items():
        assert lobato(jnp.asarray(coefficients), k)[
            0
        ] * 2 * np.pi**2 * 0.529177 * 300**2 == pytest.approx(number, rel=0.02)
    assert lobato(jnp.asarray(lobato_table()[14]), jnp.zeros(1))[0] == pytest.approx(
        5.836, abs=1e-3
    )


def test_the_probe_is_an_airy_disc_of_unit_intensity():
    spectrum = spectrum_of()
    profile, u = (
        power(jnp.fft.ifft2(spectrum))[0, :12],
        2 * np.pi * 0.021 / 0.025079 * 0.125 * np.arange(1, 12),
    )
    assert power(spectrum).sum() == pytest.approx(1, abs=1e-5)
    assert np.allclose(profile[1:] / profile[0], (2 * special.j1(u) / u) ** 2, atol=2e-3)


def test_positive_defocus_focuses_below_and_tilt_moves_the_beam():
    along_x, along_y = propagators(jnp.array([80.0]), jnp.array([10.0, -5.0]), ENERGY, GRID)
    below = centroid(spectrum_of(defocus_a=80) * along_x[0] * along_y[0])
    assert below[:2] == pytest.approx([0.8, -0.4], abs=0.01)
    assert below[2] - 0.8**2 == pytest.approx(centroid(spectrum_of())[2], abs=0.02)


def test_aberrations_displace_rays_as_geometric_optics_says():
    alpha, plain = 0.021, centroid(spectrum_of())
    assert centroid(spectrum_of(coma_a=6e3, coma_deg=90))[:2] == pytest.approx(
        [0, 6e3 * alpha**2 / 3], abs=0.03
    )
    assert centroid(spectrum_of(spherical_a=4e5))[2] - plain[2] == pytest.approx(
        4e5**2 * alpha**6 / 8, rel=0.06
    )
    line = centroid(spectrum_of(defocus_a=100, astigmatism_a=100)) - plain
    assert line[2:] == pytest.approx([0, (200 * alpha) ** 2 / 4], abs=0.15)


@given(st.floats(0, 40), st.floats(5, 50))
def test_a_detector_has_the_area_of_its_annulus(inner, width):
    area = annular_detectors(jnp.array([[inner, inner + width]]), ENERGY, GRID).sum() / (32 * 30)
    assert area == pytest.approx(np.pi * ((inner + width) ** 2 - inner**2) / 25.079**2, rel=0.02)


@given(st.floats(-5, 40), st.floats(-5, 40))
def test_an_atom_lands_exactly_where_it_is(x, y):
    spectrum = jnp.exp(-2 * (jnp.pi * 0.3 * GRID.radii(half=True)) ** 2)
    field = jax.jit(superpose)(
        Layer(jnp.array([[[x, y]]]), jnp.array([[0.5]])), spectrum[None, None], GRID
    )
    rows, columns = np.indices(GRID.shape) * 0.125
    r2 = ((columns - x + 16) % 32 - 16) ** 2 + ((rows - y + 15) % 30 - 15) ** 2
    assert np.allclose(field[0], 0.5 * np.exp(-r2 / 0.18) / (0.18 * np.pi), atol=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
def test_placed_atoms_give_the_exponential_of_their_summed_potential(layers):
    """Against exp(iφ) formed directly on a grid fine enough not to alias; layer 2 hides layer 1."""
    numbers, points = (38, 8), np.array([[[2.013, 3.071]], [[3.4, 4.37]]])
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(1024, 8 / 1024)] * 2))
    kx, ky = np.meshgrid(*[np.fft.fftfreq(1024, 8 / 1024)] * 2)
    phase = sum(
        sum(a * (2 + b * k**2) / (1 + b * k**2) ** 2 for a, b in lobato_table()[z].T)
        * np.exp(-2j * np.pi * (kx * x + ky * y))
        for z, ((x, y),) in zip(numbers, points, strict=True)
    )
    direct = np.fft.fft2(
        np.exp(1j * layers * 1.39139 * 0.025079 * np.fft.ifft2(phase).real * 128**2)
    )

    fine, coarse = Grid((512, 512), jnp.full(2, 8.0)), Grid((160, 160), jnp.full(2, 8.0))
    atoms = Atom(jnp.array([lobato_table()[z] for z in numbers]), jnp.zeros(2))
    spectra = jax.vmap(transmission_spectra, (0, None, None, None))(
        atoms, ENERGY, Grid((512, 512), jnp.full(2, 4.0)), fine
    )
    stack = Layer(jnp.tile(points, (1, layers, 1, 1, 1)), jnp.ones((1, layers, 2, 1)))
    placed = (
        np.fft.fft2(jax.jit(slice_fields)(stack, spectra, fine, coarse, 9.5)[0][0])
        * (1024 / 160) ** 2
    )
    assert np.abs(placed[:50, 1:50] - direct[:50, 1:50]).max() < 2e-3 * np.abs(direct[0, 1])


@pytest.mark.parametrize("width", [6, 7])
def test_the_inverse_transform_for_gpus_is_numpys_on_any_spectrum(width: int) -> None:
    spectrum = np.random.default_rng(0).normal(size=(4, 4, 2)) @ [1, 1j]
    found = jax.jit(strict_irfft2, static_argnums=1)(spectrum, (4, width))
    np.testing.assert_allclose(found, np.fft.irfft2(spectrum, (4, width)), atol=1e-6)
