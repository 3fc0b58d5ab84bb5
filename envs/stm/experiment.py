"""One episode of a scenario: tools in, replies out, and a judge at the end."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from probegym.envs import hosted
from probegym.envs.core import Instance
from probegym.envs.hosted import HostedTask, Session
from probegym.envs.stm.journal import Journal
from probegym.envs.stm.manual import MAX_ACTIONS, briefing
from probegym.envs.stm.tools import TOOLS, Call
from probegym.envs.task import in_suite, make_instance, make_task
from probegym.envs.tools import parse_call
from probegym.kernels.stm import tip as tips
from probegym.oracle.stm.judge import OVERRUN, Report, claims, judge
from probegym.oracle.verdict import Verdict
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike
from probegym.physics.stm import citations
from probegym.physics.stm.data import COLUMNS, Frame, Spectrum
from probegym.physics.stm.microscope import Microscope, Result, geometry
from probegym.physics.stm.scanner import SPAN_NM, Z_RANGE_NM
from probegym.physics.stm.scenario import TEMPERATURE_K
from probegym.physics.stm.state import State

_SHOWN_AS = {"m": ("pm", 1e12), "A": ("pA", 1e12), "Hz": ("Hz", 1.0)}
_MOST_CALLS = 100 * MAX_ACTIONS
_NOMINAL_KAPPA = 10.5


class Reply(hosted.Reply):
    """A tool's answer. That of `scan` or `show_frame` also has a picture, drawn when asked for."""

    image: np.ndarray | None = None

    @functools.cached_property
    def png(self) -> bytes | None:
        from probegym.physics.stm.drawing import picture

        return None if self.image is None else picture(self.image)

    @property
    def pictures(self) -> list[bytes]:  # type: ignore[override]
        return [] if self.png is None else [self.png]


class Experiment(Session):
    """A scenario on the full microscope. Each tool is a method, or else goes through `call`.

    With `out`, a new folder, the episode is recorded as it goes. Leaving a `with` block finishes
    it.
    """

    evidence: Literal["required", "granted"] = "required"

    def __init__(
        self,
        task: str | HostedTask,
        seed: int = 0,
        split: str = "train",
        out: PathLike | None = None,
        instance: Instance | None = None,
    ) -> None:
        made = make_task(in_suite("stm", task) if isinstance(task, str) else task)
        if not isinstance(made, HostedTask) or made.suite != "stm":
            raise InputError(f"{made.name} is no STM scenario. Use Episode, or Gymnasium.")
        if instance is not None and out is not None:
            raise InputError("A record names its seed. Give that, and not an instance.")
        instance = instance or make_instance(made, split, seed)
        self.task, self.calls, self.finished = made, [], False
        self.microscope = Microscope(State(instance.truth, int(instance.key_data[0])))
        self.state, self.claims = self.microscope.state, claims(instance.truth.scenario)
        self.reports: dict[str, Report] = {}
        self.diagnoses: list[dict[str, Any]] = []
        self._actions, self._count = 0, 0
        self._journal = None if out is None else Journal(out, made, split, seed)

    def __exit__(self, *_: object) -> None:
        if not self.finished:
            self.call("finish")

    def brief(self, tools: bool = True) -> Reply:
        parts = self._get_task().items()
        shown = (own if isinstance(own, str) else json.dumps(own) for _, own in parts)
        return Reply(
            text="\n\n".join(f"{k}: {own}" for (k, _), own in zip(parts, shown, strict=True))
        )

    def call(self, name: str, /, **arguments: Any) -> Reply:
        if self.finished:
            raise InputError("refused: the episode is finished.")
        if self._count >= _MOST_CALLS and name != "finish":
            raise InputError(f"refused: an episode has at most {_MOST_CALLS:,} calls. Finish it.")
        start_s, self._count = self.state.clock_s, self._count + 1
        try:
            kind, arguments, reply = self._carried_out(name, arguments)
        except InputError as error:
            self._log("refused", name, arguments, start_s, {"error": str(error)})
            raise InputError(f"refused: {error}") from None
        if kind != "observe":
            self.calls.append((name, arguments))
        self._log(kind, name, arguments, start_s, {} if kind == "observe" else reply)
        reply.update(instrument_time_s=self.state.clock_s, budget_s=self.state.scenario.budget_s)
        return reply

    def verdict(self) -> Verdict:
        return judge(self.microscope, self.reports, self.evidence)

    def summary(self) -> dict[str, np.ndarray]:
        """A claim's `error` is its value less the truth, as a share of that if its rule is so."""
        verdict = self.verdict()
        facts = {"score": float(verdict.passed), "partial": verdict.score}
        facts |= {"instrument_time_s": self.state.clock_s, "actions": self._actions}
        for own in verdict.checks[:-1]:
            error = math.nan if own.value is None else own.value - own.reference
            scale = abs(own.reference) if own.rule == "relative" and own.reference else 1
            if not self.claims[own.name].of_state:
                facts[f"error_{own.name}"] = error / scale
            facts[f"passed_{own.name}"] = own.passed
        return {name: np.asarray(value) for name, value in facts.items()}

    def answer(self) -> list[float]:
        return [report.value for report in self.reports.values()]

    def _carried_out(
        self, name: str, arguments: dict[str, Any]
    ) -> tuple[str, dict[str, Any], Reply]:
        tool = parse_call(TOOLS, name, arguments)
        assert isinstance(tool, Call)
        arguments = tool.action()
        if tool.kind != "act":
            handler: Callable[..., Result] = getattr(self, f"_{name}")
            found = handler(**arguments)
            return tool.kind, arguments, found if isinstance(found, Reply) else Reply(found)
        if self.state.clock_s > OVERRUN * self.state.scenario.budget_s:
            raise InputError("The instrument's time is used up. Report and finish.")
        if self._actions >= MAX_ACTIONS:
            raise InputError(f"All {MAX_ACTIONS:,} actions are used. Report and finish.")
        reply = Reply(getattr(self.microscope, name)(**arguments))
        self._actions += 1
        if "frame" in reply:
            reply.image = self._frame(reply["frame"]).image()
        if number := reply.get("frame") or reply.get("spectrum"):
            reply.update(_names("frame" if name == "scan" else name, number))
        return tool.kind, arguments, reply

    def _log(self, kind: str, name: str, arguments: Any, start_s: float, result: Result) -> None:
        if self._journal is not None:
            self._journal.add(self, kind, name, arguments, start_s, result)

    def _frame(self, reference: int | str) -> Frame:
        found = citations.find(reference, self.microscope.frames, self.microscope.spectra, "frame")
        assert isinstance(found.data, Frame)
        return found.data

    def _get_task(self) -> Result:
        return {"task": self.task.name, **briefing(self.state.scenario.name), "claims": self._due()}

    def _status(self) -> Result:
        state, here = self.state, self.microscope.here()
        return {
            "bias_v": state.bias_v,
            "setpoint_pa": 1e3 * state.setpoint_na,
            "feedback": state.feedback is not None,
            "feedback_signal": state.feedback,
            "withdrawn": state.withdrawn,
            "z_nm": here["z"],
            "current_pa": 1e3 * here["current"],
            "tip_nm": state.scanner.position_nm.tolist(),
            "current_full_scale_na": state.range_na,
            "oscillating": state.oscillating,
            "lockin": state.lockin,
            "actions": self._actions,
        }

    def _info(self) -> Result:
        values = self.state.world.values
        names = {"f0_hz": "frequency_hz", "k_n_per_m": "stiffness_n_per_m", "q": "quality"}
        return {
            "x_range_nm": [-SPAN_NM[0] / 2, SPAN_NM[0] / 2],
            "y_range_nm": [-SPAN_NM[1] / 2, SPAN_NM[1] / 2],
            "z_range_nm": [-Z_RANGE_NM, Z_RANGE_NM],
            "feedback_lag_s": 1 / (2 * _NOMINAL_KAPPA * self.state.loop.integral_nm_per_s),
            "material": self.state.scenario.material,
            "temperature_k": TEMPERATURE_K,
            "qplus": {shown: values[own] for shown, own in names.items() if own in values} or None,
        }

    def _list_data(self) -> Result:
        def listed(key: str, acquired: list[Any]) -> list[Result]:
            return [
                {key: number, "t_start_s": own.t_start_s} | _names(citations.kind_of(own), number)
                for number, own in enumerate(acquired, 1)
            ]

        frames, spectra = self.microscope.frames, self.microscope.spectra
        return {"frames": listed("frame", frames), "spectra": listed("spectrum", spectra)}

    def _show_frame(self, frame: int | str, channel: str, direction: str) -> Reply:
        own = self._frame(frame)
        reply = Reply(geometry(own.raster), t_start_s=own.t_start_s, bias_v=own.bias_v)
        reply.image = own.image(channel, direction).copy()
        return reply

    def _frame_values(
        self, frame: int | str, channel: str, direction: str, max_size: int
    ) -> Result:
        shown, (unit, scale) = (
            self._show_frame(frame, channel, direction),
            _SHOWN_AS[self._frame(frame).unit(channel)],
        )
        assert shown.image is not None
        values, block = shown.image.astype(float) * scale, math.ceil(len(shown.image) / max_size)
        starts = np.arange(0, len(values), block)
        for axis in (0, 1) if block > 1 else ():
            counts = np.diff(starts, append=values.shape[axis])
            values = np.add.reduceat(values, starts, axis) / np.expand_dims(counts, 1 - axis)
        return {**shown, "unit": unit, "block_px": block, "values": values}

    def _get_spectrum(self, spectrum: int | str) -> Result:
        own = citations.find(spectrum, self.microscope.frames, self.microscope.spectra, "spectrum")
        assert isinstance(own.data, Spectrum)
        found = {name: own.data[name] for name in COLUMNS if own.data.sweeps(name)}
        if "didv" in found:
            found["didv"] = found["didv"] / float(own.data.header["Lock-in>Amplitude"])
        place = {"position_nm": list(own.data.position_nm), "t_start_s": own.t_start_s}
        return {"kind": own.data.kind, **place, **found}

    def _report_result(self, claim_id: str, sigma: Any, note: str, **report: Any) -> Result:
        if claim_id not in self.claims:
            raise unknown_name("claim", claim_id, self.claims)
        acquired = len(self.microscope.frames), len(self.microscope.spectra)
        self.reports[claim_id] = Report(**report, acquired=acquired)
        return {"recorded": claim_id, "still_due": self._due()}

    def _report_tip_state(self, tip_state: str, **words: str) -> Result:
        faults = np.array(tips.STATES[1:])[np.asarray(tips.faults(self.state.tip))].tolist()
        said = {"t_s": self.state.clock_s, "tip_state": tip_state, **words}
        self.diagnoses.append(said | {"truth": faults or ["good"]})
        return {"recorded": tip_state}

    def _finish(self) -> Result:
        self.finished = True
        return {"finished": True}

    def _due(self) -> list[str]:
        return [k for k, own in self.claims.items() if not own.of_state and k not in self.reports]


def _names(kind: str, number: int) -> Result:
    return {"cite": f"{kind}:{number}", "file": citations.file_name(kind, number)}
