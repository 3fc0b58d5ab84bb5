"""The microscope's actions, and the tools that make them."""

import dataclasses
from enum import IntEnum
from typing import Annotated, Any, Literal

import equinox as eqx
import jax.numpy as jnp
from pydantic import Field

from probegym.envs.tools import Tool
from probegym.physics.errors import InputError
from probegym.physics.stem.measurement import MAX_PHASES, MORPHOLOGIES, FindingType

ZOOM_RANGE = (1.0, 4.0)
DWELL_RANGE = (0.1, 10.0)


class ActionType(IntEnum):
    """The paper's four, and a move with an acquisition, which spends the steps of both."""

    NAVIGATE = 0
    ACQUIRE = 1
    DECLARE = 2
    DONE = 3
    MOVE_AND_ACQUIRE = 4


class Action(eqx.Module):
    """Fields that an action's type does not use are ignored. Any may be traced.

    A declaration's `label` is a phase or a particle's morphology.
    """

    type: Any
    position_nm: Any = (0.0, 0.0)
    zoom: Any = 1.0
    dwell: Any = 1.0
    finding_type: Any = 0
    label: Any = -1
    diameter_nm: Any = 0.0

    def checked(self) -> "Action":
        """As arrays of the proper shapes. A code that is not a whole number becomes −2."""
        values = {}
        for field in dataclasses.fields(self):
            given, shape = getattr(self, field.name), (2,) if field.name == "position_nm" else ()
            try:
                value = jnp.asarray(given, jnp.float32).reshape(shape)
            except (TypeError, ValueError):
                raise InputError(
                    f"An action's {field.name} must be numbers of shape {shape}; got {given!r:.60}."
                ) from None
            if field.name in ("type", "finding_type", "label"):
                whole = (value == jnp.floor(value)) & (abs(value) < 1e3)
                value = jnp.where(whole, value, -2).astype(jnp.int32)
            values[field.name] = value
        return Action(**values)

    def declarable(self, phase: bool) -> Any:
        """Whether what a checked action would declare is in range."""
        if phase:
            return (self.label >= 0) & (self.label < MAX_PHASES)
        known = (self.finding_type >= 0) & (self.finding_type < len(FindingType))
        named = (self.label >= -1) & (self.label < len(MORPHOLOGIES))
        return known & named & (self.diameter_nm >= 0) & (self.diameter_nm < jnp.inf)


class Navigate(Tool):
    """Move the probe, at the cost of one step and no dose. A position off the field is clipped."""

    x_nm: float = Field(description="Distance from the field's left edge.")
    y_nm: float = Field(description="Distance from the field's top edge.")

    def action(self) -> Action:
        return Action(ActionType.NAVIGATE.value, (self.x_nm, self.y_nm))


class Acquire(Tool):
    """Record a 128 × 128 tile centred on the probe, for one step and dwell × zoom² of dose."""

    zoom: Annotated[
        float,
        Field(ge=ZOOM_RANGE[0], le=ZOOM_RANGE[1], description="The pixel size is divided by this."),
    ] = 1.0
    dwell: Annotated[
        float,
        Field(
            ge=DWELL_RANGE[0],
            le=DWELL_RANGE[1],
            description="Electrons a pixel, relative to the reference.",
        ),
    ] = 1.0

    def action(self) -> Action:
        return Action(ActionType.ACQUIRE.value, zoom=self.zoom, dwell=self.dwell)


class Declare(Tool):
    """Claim a defect in the column under the probe. It costs nothing, but a false claim counts."""

    finding_type: Literal["vacancy", "substitution"] = Field(
        description="A vacancy makes a column dimmer, a substitution brighter."
    )

    def action(self) -> Action:
        return Action(
            ActionType.DECLARE.value, finding_type=FindingType[self.finding_type.upper()].value
        )


class DeclarePhase(Tool):
    """Name the phase under the probe. It holds for all tiles nearer to here than to another such
    declaration, and costs nothing. BaTiO3 has 0 (cubic) and 1 (polar); an alloy 0, 1 and 2, from
    the least dopant to the most."""

    phase: int = Field(ge=0, lt=MAX_PHASES)

    def action(self) -> Action:
        return Action(ActionType.DECLARE.value, label=self.phase)


class DeclareParticle(Tool):
    """Claim a particle whose centroid is under the probe. It costs nothing, but a false claim
    counts."""

    diameter_nm: float = Field(gt=0, description="That of a sphere of the same volume.")
    morphology: Literal["single_crystal", "icosahedral", "decahedral"]

    def action(self) -> Action:
        return Action(
            ActionType.DECLARE.value,
            finding_type=FindingType.TARGET.value,
            label=MORPHOLOGIES.index(self.morphology),
            diameter_nm=self.diameter_nm,
        )


class Done(Tool):
    """End the episode. The present score holds for the rest of the dose budget."""

    def action(self) -> Action:
        return Action(ActionType.DONE.value)
