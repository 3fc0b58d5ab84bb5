"""What `get_task` tells an agent."""

from probegym.oracle.stm.judge import rule_card
from probegym.physics.stm.scenario import scenario

MAX_ACTIONS = 3000

MANUAL = f"""\
The microscope starts in tunnelling at the origin. x points right and y up, row 0 of an image \
is its top, and a larger Z is farther from the sample. Only actions take instrument time, and \
there may be {MAX_ACTIONS:,} of them. Looking at data is free.
The tip may be good, blunt, double, unstable or dirty. A shallow poke cleans and calms it, and \
may sharpen it; a pulse remakes it, for better or worse, and throws debris some 40 nm. Do both \
away from what you measure. The tip changes more often at high current or bias, and a blunt \
one scratches above 450 nm/s. A qPlus sensor is poked below 50 mV.
The sample drifts by about 1 nm a minute, and every move of more than 5 nm creeps on for \
minutes. A scan leaves the tip at its centre. Features trail by the feedback's lag times the \
tip's speed, and the backward line is offset by hysteresis.
The feedback crashes the tip if its setpoint lies beyond the current range, or if bias over \
setpoint is below 12.9 kΩ. A sweep holds Z, so drift in Z changes its current.
An atom follows a slow tip when bias over setpoint is below its threshold, of some 100 kΩ. \
Well below that it jumps to the tip, which then drags nothing until it is poked. Scans drag \
atoms too."""


def briefing(name: str) -> dict[str, str]:
    """What an agent is told of a scenario: its title, objective, rules and the manual."""
    own = scenario(name)
    objective = " ".join(own.objective.split())
    return {"title": own.title, "objective": objective, "rules": rule_card(name), "manual": MANUAL}
