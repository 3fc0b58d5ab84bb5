"""The neutron section of the demo: an instrument, its gradients, and graded designs."""

from probegym.benchmarks.cells import Cell
from probegym.benchmarks.comparison import comparison
from probegym.benchmarks.page import Block
from probegym.benchmarks.runner import run_cells
from probegym.envs.episode import Episode
from probegym.envs.neutron.task import GuideMatch
from probegym.physics.neutron.drawing import draw
from probegym.physics.neutron.run import trace

_SEEDS = range(300, 400)
_AGENTS = ("coordinate_descent", "formula_then_search")


def neutron_section() -> list[Block]:
    """Trace the baseline of one `guide_match` instance, then run two agents on a hundred."""
    task = GuideMatch()
    first = Episode(task, _SEEDS[0], "heldout").observation
    instrument, knobs = task.instrument(first), list(task.family.knobs)
    result = trace(instrument, rays=2e6, grad=knobs)
    rows = [
        [name, *(f"{result.monitors[m].slopes[name].values[2][0]:.3g}" for m in ("psd", "divmon"))]
        for name in knobs
    ]
    board = comparison(run_cells([Cell(task, name, _SEEDS) for name in _AGENTS]))[0]
    spot, divergence = first.problem.targets
    return [
        Block(
            "A tapered guide",
            f"The baseline design gives a spot of {result['psd'].std[0]:.3f} cm and a "
            "divergence of "
            f"{result['divmon'].std[0]:.3f}°. The task asks for {spot:.3f} cm and "
            f"{divergence:.3f}°.",
            draw(instrument, result),
        ),
        Block(
            "Gradients",
            "Of the expected widths, per metre or per unit of m.",
            table=[["Parameter", "Spot (cm)", "Divergence (°)"], *rows],
        ),
        Block(
            "Designs",
            f"The share of {len(_SEEDS)} held-out instances passed in ten tries. {board.text}",
            table=board.table,
        ),
    ]
