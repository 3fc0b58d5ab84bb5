"""Holding a kernel on a device to its float64 value on the CPU.

Both sides get the same inputs. A case's error is the largest difference in any of its outputs, over
that output's largest size; whole numbers must be equal. A float32 tolerance is several times the
error measured on a CPU with the inputs' last bit shaken, and well below the 6e-5 to 1e-3 that TF32
matrix products give, so that a product without its `precision` fails on a card. Where that cannot
hold, the case says why.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import numpy as np

from probegym.oracle.verdict import Check, check, holds
from probegym.physics.compiling import chunk_jit, lowered, split_arrays

Rng = np.random.Generator
Jit = Callable[[Callable[..., Any]], Callable[..., Any]]

narrow_jit: Jit = functools.partial(chunk_jit, wide=False)
plain_jit: Jit = eqx.filter_jit

_UNOPTIMISED = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
if version("jaxlib") == "0.10.2":  # Its older code generator is twice as quick again.
    _UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False


class Job:
    """A function and its arguments. Floats and arrays are traced, and all else is static."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


@dataclass(frozen=True)
class Case:
    """`bits` and `jit` are the precision in which the product runs it, and how it is compiled."""

    name: str
    job: Callable[[Rng], Job]
    modules: tuple[ModuleType, ...]
    tolerance: float
    bits: int
    jit: Jit


def case(
    *modules: ModuleType, tolerance: float, bits: int = 32, jit: Jit = chunk_jit
) -> Callable[[Callable[[Rng], Job]], Case]:
    """Makes a case, for these modules, of a function that sets up a job."""

    def made(job: Callable[[Rng], Job]) -> Case:
        name = f"{job.__module__.rpartition('.')[2]}/{job.__name__}"
        return Case(name, job, modules, tolerance, bits, jit)

    return made


def unoptimised_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """It compiles sooner, and shares no fault of the optimiser with what it checks."""
    return lambda *args: lowered(function, *args).compile(_UNOPTIMISED)(split_arrays(args)[0])


def compare(own: Case, devices: Sequence[Any], host: Any) -> Check:
    """Of the device that is furthest off. A case that raises has failed."""
    try:
        job = own.job(np.random.default_rng(0))
        arguments, compiled = _in_bits(job.arguments, own.bits), own.jit(job.function)
        with ThreadPoolExecutor(1) as pool:
            reference = pool.submit(_run, unoptimised_jit(job.function), arguments, 64, host)
            outputs = [_run(compiled, arguments, own.bits, device) for device in devices]
        errors = [_error(found, reference.result()) for found in outputs]
    except Exception as error:
        return holds(
            own.name, False, f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
        )
    worst = int(np.argmax(errors))
    found = check(own.name, errors[worst], "at_most", own.tolerance)
    return replace(found, reason=f"{found.reason} (float{own.bits} on {devices[worst]})")


def _run(function: Callable[..., Any], arguments: Any, bits: int, device: Any) -> list[np.ndarray]:
    with jax.enable_x64(bits == 64), jax.default_device(device):
        outputs = jax.tree.leaves(function(*_in_bits(arguments, bits)))
    for output in outputs:
        if output.devices() != {device}:
            raise RuntimeError(f"An output is on {output.devices()}, not on {device}.")
        if output.dtype.kind in "fc" and np.finfo(output.dtype).bits != bits:
            raise TypeError(f"An output on {device} is {output.dtype}, not of {bits}-bit floats.")
    return [np.asarray(output) for output in outputs]


def _in_bits(tree: Any, bits: int) -> Any:
    """As NumPy arrays, which belong to no device."""
    dtypes = {"f": f"float{bits}", "c": f"complex{2 * bits}", "i": "int32"}

    def cast(leaf: Any) -> Any:
        if not (isinstance(leaf, float) or eqx.is_array(leaf)):
            return leaf
        return np.asarray(leaf, dtypes.get(np.asarray(leaf).dtype.kind))

    return jax.tree.map(cast, tree)


def _error(outputs: list[np.ndarray], references: list[np.ndarray]) -> float:
    errors = [
        abs(output - reference).max() / abs(reference).max()
        if reference.dtype.kind in "fc"
        else (output != reference).any()
        for output, reference in zip(outputs, references, strict=True)
        if reference.size
    ]
    return float(np.max(errors))
