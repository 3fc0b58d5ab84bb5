"""The workbench's instruments, and the tools that edit them."""

from typing import Any

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron import editing
from probegym.physics.neutron.instr_file import MAX_BYTES
from probegym.physics.neutron.instrument import Instrument

MAX_INSTRUMENTS = 64

Facts = dict[str, Any]


class Drafts:
    """The tool `name` is the method `_name`. `current` is the instrument last worked on."""

    def __init__(self) -> None:
        self.instruments: dict[str, Instrument] = {}
        self.values: dict[str, Facts] = {}
        """Of each instrument's last simulation or export."""
        self.current: str | None = None

    def _named(self, name: str | None) -> Instrument:
        if (name := name or self.current) is None:
            raise InputError("There is no instrument yet. Start one with create_instrument.")
        if name not in self.instruments:
            raise unknown_name("instrument", name, self.instruments)
        return self.instruments[name]

    def _keep(self, instrument: Instrument) -> Facts:
        if len(instrument.text()) > MAX_BYTES:
            raise InputError(f"An instrument's file has at most {MAX_BYTES:,} bytes.")
        self.instruments[instrument.name], self.current = instrument, instrument.name
        return {"instrument": instrument.name, "components": len(instrument.components)}

    def _new(self, instrument: Instrument, replace: bool) -> Facts:
        if instrument.name in self.instruments and not replace:
            raise InputError(f"There is an instrument {instrument.name}. Rename it, or replace.")
        if len({*self.instruments, instrument.name}) > MAX_INSTRUMENTS:
            raise InputError(f"There are {MAX_INSTRUMENTS} instruments. Replace one.")
        kept = self._keep(instrument)
        self.values[instrument.name] = {}
        return kept

    def _create_instrument(self, instrument: str, replace: bool) -> Facts:
        return self._new(Instrument(instrument, []), replace)

    def _add_parameter(self, instrument: Any, parameter: str, default: Any, type: Any) -> Facts:
        own = self._named(instrument)
        kind = type or next((p.kind for p in own.parameters if p.name == parameter), "double")
        self._keep(editing.with_parameter(own, parameter, default, kind))
        self.values[own.name].pop(parameter, None)
        return {"instrument": own.name, "parameter": parameter, "type": kind}

    def _add_declare(self, instrument: Any, code: str, section: str, replace: bool) -> Facts:
        own = editing.with_code(self._named(instrument), section.upper(), code, replace)
        return self._keep(own) | {"section": section}

    def _add_component(
        self, instrument: Any, component: str, component_type: str, **changes: Any
    ) -> Facts:
        own = editing.with_component(self._named(instrument), component, component_type, **changes)
        return self._placed(own, component)

    def _set_parameters(self, instrument: Any, component: str, **changes: Any) -> Facts:
        own = editing.changed(self._named(instrument), component, **changes)
        return self._placed(own, component)

    def _placed(self, instrument: Instrument, name: str) -> Facts:
        (own,) = (part for part in instrument.components if part.name == name)
        lacking = editing.missing(own)
        said = {"placed": own.text()} | ({"still_required": lacking} if lacking else {})
        return self._keep(instrument) | said

    def _remove_component(self, instrument: Any, component: str) -> Facts:
        return self._keep(editing.without_component(self._named(instrument), component))

    def _get_instrument(self, instrument: Any) -> Facts:
        own = self._named(instrument)
        return {
            "instrument": own.name,
            "parameters": {p.name: {"type": p.kind, "default": p.default} for p in own.parameters},
            **{key.lower(): text for key, text in own.sections().items()},
            "components": [part.text() for part in own.components],
        }

    def _list_instruments(self) -> Facts:
        sizes = {
            name: {"components": len(own.components)} for name, own in self.instruments.items()
        }
        return {"instruments": sizes, "current": self.current}
