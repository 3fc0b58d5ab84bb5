"""The STM section of the demo."""

from probegym.benchmarks.page import Block
from probegym.benchmarks.stm import protocols, replay
from probegym.envs.stm.experiment import Experiment

_TASK, _SEED = "stm/P3", 0


def stm_section() -> list[Block]:
    """The blind agent finds and measures a quantum corral."""
    stm = protocols.play_stm(_TASK, "blind", _SEED)
    who = "The blind agent finds a quantum corral, and measures its radius and resonances"
    return replay.blocks(Experiment(_TASK, _SEED, "heldout"), stm.calls, who)
