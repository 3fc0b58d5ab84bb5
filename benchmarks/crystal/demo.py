"""The crystal section of the demo: five views, the structure solved from them, and the ceiling."""

from matplotlib.figure import Figure

from probegym.analysts.crystal.solve import solve
from probegym.benchmarks.page import Block
from probegym.oracle.crystal.ceiling import ceilings
from probegym.physics.crystal.generator import generate_balanced, generate_crystal
from probegym.physics.crystal.render import render
from probegym.physics.crystal.symmetry import symbol_of

_CRYSTALS = 28


def crystal_section() -> list[Block]:
    """Draw a generated crystal and solve it, then triangulate a few more from ideal centroids."""
    crystal, group = generate_crystal(0, "heldout", group=148)
    views, figure = render(crystal), Figure((11, 2.4), layout="constrained")
    for index, (axes, image) in enumerate(zip(figure.subplots(1, 5), views.images, strict=True)):
        axes.imshow(image)
        axes.set_title(f"View {index}", fontsize=9)
        axes.set_axis_off()
    solution, rows = solve(views), [["", "Formula", "Space group", "a, b, c (Å)"]]
    pairs = {"Truth": (crystal, group), "Solved": (solution.crystal, solution.space_group)}
    for name, (own, number) in pairs.items():
        if own is not None:
            lengths = ", ".join(f"{length:.3f}" for length in sorted(own.atoms().cell.lengths()))
            formula = own.atoms().get_chemical_formula("metal")
            rows.append([name, formula, f"{symbol_of(number)} ({number})", lengths])
    sample = [one.crystal for one in generate_balanced(range(_CRYSTALS), "heldout")]
    table = [
        [
            str(one.views),
            *(f"{x:.3f}" for x in (one.system_accuracy, one.group_accuracy, one.fixed.mean())),
        ]
        for one in ceilings(sample, views=(2, 3, 5))
    ]
    return [
        Block("Five views", "Eight cells of a generated crystal, to the render protocol.", figure),
        Block(
            "From the pixels alone",
            " ".join(["The solver gets the pictures and the cameras.", *solution.doubts]),
            table=rows,
        ),
        Block(
            "The render ceiling",
            f"The ideal oracle on {_CRYSTALS} generated crystals, over all subsets of the cameras. "
            "It is given exact centroids and the lattice.",
            table=[["Views", "System right", "Group right", "Certified"], *table],
        ),
    ]
