"""One panel from each suite: the README's picture.

python examples/suites.py docs/suites.png
"""

import sys
from pathlib import Path

import numpy as np
from ase.build import bulk
from matplotlib.figure import Figure

import probegym as pg

HERE = Path(__file__).parent


def main(out):
    figure = Figure((11, 2.6), layout="constrained")
    stem, stm, neutron, crystal, compmat = panels = figure.subplots(1, 5)

    specimen = pg.make_specimen(HERE / "gan.cif", zone=(1, 1, 0), thickness_nm=3)
    image = pg.simulate(specimen, method="absorptive")
    cells = np.tile(image.image, (3, 3))
    stem.imshow(cells, cmap="gray", interpolation="bicubic", aspect="auto")
    stem.set(title="STEM", xlabel="GaN in HAADF")

    angles, axis = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.linspace(-10, 10, 101)
    ring = 7.13 * np.stack([np.cos(angles), np.sin(angles)], 1)
    waves = pg.corral_map(pg.Band(), [0.0], ring, np.stack(np.meshgrid(axis, axis), -1))
    stm.imshow(np.squeeze(waves), cmap="copper", interpolation="bicubic")
    stm.set(title="STM", xlabel="A corral of 48 atoms")

    beam = pg.trace(HERE / "guide.instr", rays=1e7).monitors["sample"].histogram
    neutron.imshow(beam.intensity, cmap="magma", origin="lower")
    neutron.set(title="Neutrons", xlabel="Divergence after a guide")

    crystal.imshow(pg.render(pg.generate_crystal(0, "heldout", group=148).crystal).images[3])
    crystal.set(title="Crystal cameras", xlabel="One of five views")

    bonds, shell, _ = pg.shell_bonds(bulk("Cr", "bcc", 2.9, cubic=True), 2)
    corners = np.array([[0, 0, 0], [0.5, 0, 0], [0.5, 0.5, 0], [0, 0, 0], [0.5, 0.5, 0.5]])
    path = np.linspace(corners[:-1], corners[1:], 50, axis=1).reshape(-1, 3)
    compmat.plot(pg.magnon_energies(bonds, np.array([-5.0, 1.0])[shell], [2.0, -1.5], path))
    compmat.set(title="Materials", xlabel="Spin waves of a ferrimagnet", xmargin=0)

    for axes in panels:
        axes.set(xticks=[], yticks=[], box_aspect=1)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
