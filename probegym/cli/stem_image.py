"""`probegym stem image`."""

from pathlib import Path
from typing import Annotated

import typer

from probegym.cli.common import (
    Json,
    emit,
    given,
    option,
    out_option,
    parse_number,
    working,
)
from probegym.physics.options import parse_pairs

Pair = tuple[float, float] | None
Counts = tuple[int, int] | None
Direction = tuple[int, int, int] | None


def image(
    structure: Annotated[Path, typer.Argument(help="A CIF, POSCAR or (ext)xyz file.")],
    out: Annotated[Path, out_option("A .npy, .h5, .tif or .png file.")],
    method: Annotated[str | None, option("multislice (default), prism or absorptive.")] = None,
    zone: Annotated[
        Direction,
        option("Beam direction in the file's cell. Default: the cell as it lies.", "U V W"),
    ] = None,
    thickness_nm: Annotated[float | None, option("Thickness along the zone axis.")] = None,
    up: Annotated[
        Direction, option("The direction that points to the image's top (−y).", "U V W")
    ] = None,
    repeat: Annotated[tuple[int, int], option("Cells across the beam.", "NX NY")] = (1, 1),
    rms_a: Annotated[
        str | None, option("Thermal displacement per axis: 0.08, or Sr=0.084,Ti=0.06.")
    ] = None,
    phonons: Annotated[
        int | None, option("Frozen-phonon configurations (16); 0 is a static lattice.")
    ] = None,
    energy_kev: Annotated[float | None, option("Beam energy (200).")] = None,
    semiangle_mrad: Annotated[float | None, option("Convergence semiangle (21).")] = None,
    detector_mrad: Annotated[
        list[tuple[float, float]] | None,
        option("An annular detector (68 200); repeatable.", "IN OUT"),
    ] = None,
    defocus_a: Annotated[float | None, option("Positive focuses below the entrance face.")] = None,
    astigmatism_a: Annotated[float | None, option("Twofold astigmatism, C12.")] = None,
    astigmatism_deg: Annotated[float | None, option("Its azimuth, from +x towards +y.")] = None,
    coma_a: Annotated[float | None, option("Axial coma, C21.")] = None,
    coma_deg: Annotated[float | None, option("Its azimuth.")] = None,
    spherical_a: Annotated[float | None, option("Spherical aberration, C30 (1 µm is 1e4).")] = None,
    source_fwhm_a: Annotated[float | None, option("Width of the Gaussian source.")] = None,
    tilt_mrad: Annotated[Pair, option("Specimen tilt.", "X Y")] = None,
    scan_start_a: Annotated[Pair, option("Default: the cell's corner.", "X Y")] = None,
    scan_end_a: Annotated[Pair, option("Excluded. Default: the opposite corner.", "X Y")] = None,
    scan_shape: Annotated[Counts, option("Pixels.", "NX NY")] = None,
    series_nm: Annotated[
        str | None, option("An image at each of these depths.", "T1,T2,...")
    ] = None,
    pattern_mrad: Annotated[
        float | None, option("Also keep 4D-STEM patterns out to this angle (.h5).")
    ] = None,
    dose: Annotated[float | None, option("Electrons per Å²: gives Poisson counts.")] = None,
    seed: Annotated[int, option("Of occupancy, phonons and noise (0).")] = 0,
    gpts: Annotated[Counts, option("Grid points across the cell.", "NX NY")] = None,
    band_mrad: Annotated[
        float | None, option("The largest angle carried, in place of --gpts.")
    ] = None,
    slice_a: Annotated[
        float | None, option("Equal slices. Default: one for each atomic plane.")
    ] = None,
    window_a: Annotated[
        float | None, option("Width of the window that follows each probe.")
    ] = None,
    interpolate: Annotated[
        bool, option("Compute only the probes that determine the image (default).")
    ] = True,
    memory_gb: Annotated[float | None, option("Use at most this much for arrays.")] = None,
    json: Json = False,
) -> None:
    """Simulate STEM images, as [y, x] fractions of the beam. Grids left out are converged."""
    from probegym.physics.stem.image import check_dose, check_output
    from probegym.physics.stem.microscope import Microscope, Numerics, Scan
    from probegym.physics.stem.simulation import Simulation
    from probegym.physics.stem.specimen import make_specimen

    check_output(out, pattern_mrad is not None)
    specimen = make_specimen(
        structure,
        zone=zone,
        thickness_nm=thickness_nm,
        up=up,
        repeat=repeat,
        rms_a=_displacements(rms_a),
        seed=seed,
    )
    optics = given(
        energy_kev=energy_kev,
        semiangle_mrad=semiangle_mrad,
        detectors_mrad=detector_mrad or None,
        defocus_a=defocus_a,
        astigmatism_a=astigmatism_a,
        astigmatism_deg=astigmatism_deg,
        coma_a=coma_a,
        coma_deg=coma_deg,
        spherical_a=spherical_a,
        source_fwhm_a=source_fwhm_a,
        tilt_mrad=tilt_mrad,
    )
    series = (
        [parse_number(text, "--series-nm") for text in series_nm.split(",")] if series_nm else []
    )
    scan = Scan(
        start_a=scan_start_a,
        end_a=scan_end_a,
        shape=scan_shape,
        thicknesses_nm=tuple(series),
        pattern_mrad=pattern_mrad,
    )
    numerics = given(
        method=method,
        phonons=phonons,
        gpts=gpts,
        band_mrad=band_mrad,
        slice_a=slice_a,
        window_a=window_a,
        interpolate=interpolate,
        memory_gb=memory_gb,
    )
    simulation = Simulation(specimen, Microscope(**optics), scan, Numerics(**numerics))
    if dose is not None:
        check_dose(dose, simulation.plan.pixel_a)
    with working("Probes") as progress:
        result = simulation.run(seed, progress)
    if dose is not None:
        result = result.with_dose(dose, seed)
    result.save(out)
    emit(
        json,
        {"out": str(out), "shape": result.image.shape, **result.metadata()},
        f"Wrote {out}: {result.describe()}",
    )


def _displacements(text: str | None) -> dict[str, float] | float | None:
    if text is None or "=" not in text:
        return None if text is None else parse_number(text, "--rms-a")
    pairs = parse_pairs(text.replace(";", ",").strip(", ").split(","), "--rms-a")
    return {symbol: parse_number(value, "--rms-a") for symbol, value in pairs.items()}
