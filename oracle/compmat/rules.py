"""The rules for an answer's numbers and labels. A task's folder names them by their `kind`."""

import abc
import inspect
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from probegym.oracle.compmat.submission import Fault, Submission
from probegym.oracle.verdict import Check, check, holds, near
from probegym.physics.settings import ANY_CASE, Settings


def _rectangular(value: Any) -> Any:
    rows = value if isinstance(value, list) else [value]
    if not rows or [] in rows or len({np.size(row) for row in rows}) > 1:
        raise ValueError("it must have entries, and rows of one length")
    return value


Rectangular = pydantic.AfterValidator(_rectangular)
Plain = pydantic.BeforeValidator(lambda v: v.tolist() if hasattr(v, "tolist") else v)
Number = Annotated[float, Plain]
Numbers = Annotated[list[float], Plain, Field(min_length=1)]
Table = Annotated[list[float] | list[list[float]], Plain, Rectangular]
Slack = Annotated[float, Plain, Field(ge=0)]


class Rule(Settings, abc.ABC):
    """Gives named checks. A failure counts as scientific unless its check or `Fault` says not."""

    kinds: ClassVar[dict[str, type["Rule"]]] = {}

    def __init_subclass__(cls) -> None:
        if not inspect.isabstract(cls) and ".families." not in cls.__module__:
            Rule.kinds[re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()] = cls

    @abc.abstractmethod
    def checks(self, submission: Submission) -> Iterable[Check]: ...

    @property
    def label(self) -> str:
        """The name of the check that fails if it cannot read the submission."""
        return str(getattr(self, "field", None) or getattr(self, "path", type(self).__name__))

    def right(self) -> dict[str, Any]:
        """The fields of an answer that passes, if it knows them."""
        return {}

    def widened(self, factor: float) -> Self:
        """With tolerances so many times as large."""
        own = {k: factor * v for k in ("rtol", "atol") if (v := getattr(self, k, None)) is not None}
        return self.model_copy(update=own)


class _Field(Rule):
    field: str

    def right(self) -> dict[str, Any]:
        return {self.field: self.truth} if hasattr(self, "truth") else {}


class _Near(_Field):
    rtol: Slack = 0.01
    atol: Slack = 0.0

    def _compare(self, values: Any, truth: Any, atol: float | None = None) -> Check:
        return near(self.field, values, truth, self.rtol, self.atol if atol is None else atol)


class Scalar(_Near):
    """Within max(atol, rtol·|truth|). With `same_sign`, atol does not excuse the wrong sign."""

    truth: Number
    same_sign: bool = False

    @pydantic.model_validator(mode="after")
    def _has_a_band(self) -> Self:
        if not self.truth and not self.atol:
            raise ValueError("a truth of zero needs an atol")
        return self

    def checks(self, submission: Submission) -> Iterator[Check]:
        value = submission.numbers(self.field)
        yield self._compare(value, self.truth)
        if self.same_sign:
            yield _sign(f"{self.field}: sign", value, self.truth)


class Curve(_Near):
    """A list or table, each entry within max(atol, rtol·|its truth|).

    Unless given, atol is rtol times the largest |truth|.
    """

    truth: Table
    atol: Slack | None = None  # type: ignore[assignment]

    def checks(self, submission: Submission) -> Iterator[Check]:
        values = self._arranged(np.array(submission.numbers(self.field, np.shape(self.truth))))
        floor = self.rtol * np.abs(self.truth).max() if self.atol is None else self.atol
        yield self._compare(values, self._arranged(np.array(self.truth)), floor)

    def _arranged(self, values: np.ndarray) -> np.ndarray:
        return values


class Multiset(Curve):
    """A `Curve` whose list, or each of whose rows, may come in any order."""

    def _arranged(self, values: np.ndarray) -> np.ndarray:
        return np.sort(values)


class Direction(Curve):
    """A vector up to a factor, which may be negative. Unit vectors are compared."""

    truth: Numbers

    @pydantic.model_validator(mode="after")
    def _points(self) -> Self:
        if not any(self.truth):
            raise ValueError("a truth of zeros has no direction")
        return self

    def checks(self, submission: Submission) -> Iterator[Check]:
        values, truth = np.array(submission.numbers(self.field, (len(self.truth),))), self.truth
        if not values.any():
            yield holds(self.field, False, "a vector of zeros has no direction")
            return
        values, unit = values / abs(values).max(), np.divide(truth, np.linalg.norm(truth))
        values *= math.copysign(1, values @ unit) / np.linalg.norm(values)
        yield self._compare(
            values, unit, self.rtol * abs(unit).max() if self.atol is None else None
        )


class JointSign(Rule):
    """Scalars whose sign is a convention: all of them may flip together."""

    truth: dict[str, Number] = Field(min_length=1)
    rtol: Slack = 0.01
    atol: Slack = 0.0

    def checks(self, submission: Submission) -> list[Check]:
        def under(sign: int) -> list[Check]:
            return [
                near(name, submission.numbers(name), sign * truth, self.rtol, self.atol)
                for name, truth in self.truth.items()
            ]

        return max(under(1), under(-1), key=lambda found: sum(own.passed for own in found))

    def right(self) -> dict[str, Any]:
        return dict(self.truth)


class Deviation(_Field):
    """A residual or spread: from 0 to twice the reference's."""

    truth: Number

    def checks(self, submission: Submission) -> Iterator[Check]:
        size = abs(self.truth)
        yield check(self.field, submission.numbers(self.field), "absolute", size, size)


class Integer(_Field):
    """A whole number, or a list or table of them, exactly. 3.0 counts as 3."""

    truth: Annotated[int | list[int] | list[list[int]], Plain, Rectangular]

    def checks(self, submission: Submission) -> Iterator[Check]:
        values = submission.numbers(self.field, np.shape(self.truth))
        yield near(self.field, values, self.truth)


class Counts(_Field):
    """An object of whole numbers by label, exactly. A count of zero may be left out."""

    truth: dict[str, Annotated[int, Plain]]

    def checks(self, submission: Submission) -> Iterator[Check]:
        given = submission.field(self.field)
        if not isinstance(given, dict) or any(type(v) not in (int, float) for v in given.values()):
            raise Fault(f"{self.field} must be an object of numbers; got {given!r:.60}.")
        found, wanted = (
            {k: _whole(n) for k, n in sorted(own.items()) if n} for own in (given, self.truth)
        )
        yield holds(self.field, found == wanted, f"got {found!r:.200}, and wanted {wanted}")


class Label(_Field):
    """A word in any letter case, or true or false."""

    truth: bool | str

    def checks(self, submission: Submission) -> Iterator[Check]:
        value = submission.field(self.field)
        if type(value) is not type(self.truth):
            kind = "text" if isinstance(self.truth, str) else "true or false"
            raise Fault(f"{self.field} must be {kind}; got {value!r:.40}.")
        same = str(value).strip().casefold() == str(self.truth).casefold()
        yield holds(self.field, same, f"got {value!r:.60}, and wanted {self.truth!r}")


class Pairs(_Field):
    """Pairs of labels or whole numbers. Neither their order nor that within a pair matters."""

    truth: Annotated[list[tuple[int | str, int | str]], Plain]

    def checks(self, submission: Submission) -> Iterator[Check]:
        given = submission.field(self.field)
        if not isinstance(given, list) or not all(
            isinstance(pair, list)
            and len(pair) == 2
            and all(type(_whole(own)) in (int, str) for own in pair)
            for pair in given
        ):
            raise Fault(f"{self.field} must be a list of pairs; got {given!r:.60}.")
        found, wanted = (
            sorted(sorted(str(_whole(v)) for v in p) for p in own) for own in (given, self.truth)
        )
        yield holds(self.field, found == wanted, f"got {found!r:.200}, and wanted {wanted}")


class Sign(_Field):
    truth: Number

    def checks(self, submission: Submission) -> Iterator[Check]:
        yield _sign(self.field, submission.numbers(self.field), self.truth)


class Interval(_Field):
    """From `low` to `high`, both included."""

    low: Number
    high: Number

    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high")
        return self

    def checks(self, submission: Submission) -> Iterator[Check]:
        value = submission.numbers(self.field)
        rule: Any = "at_least" if value < self.low else "at_most"
        found = check(self.field, value, rule, self.low if value < self.low else self.high)
        word = "" if found.passed else "not "
        yield replace(found, reason=f"{value:.4g} is {word}between {self.low:g} and {self.high:g}")

    def right(self) -> dict[str, Any]:
        return {self.field: (self.low + self.high) / 2}


class Ordering(Rule):
    """The `fields` rise strictly."""

    fields: list[str] = Field(min_length=2)

    def checks(self, submission: Submission) -> Iterator[Check]:
        values = [submission.numbers(name) for name in self.fields]
        yield holds(" < ".join(self.fields), all(a < b for a, b in pairwise(values)), f"{values}")


class Monotonic(_Field):
    """A list never falls, or never rises, by more than atol in a step."""

    direction: Annotated[Literal["rising", "falling"], ANY_CASE]
    atol: Slack = 0.0

    def checks(self, submission: Submission) -> Iterator[Check]:
        values = submission.numbers(self.field, (None,))
        if len(values) < 2:
            raise Fault(f"{self.field} must have at least two entries.")
        steps = np.diff(values) * (1 if self.direction == "rising" else -1)
        yield check(f"{self.field}: {self.direction}", float(steps.min()), "at_least", 0, self.atol)


class Ratio(_Near):
    """`field` divided by the field `over`."""

    over: str
    truth: Number

    def checks(self, submission: Submission) -> Iterator[Check]:
        top, bottom = submission.numbers(self.field), submission.numbers(self.over)
        found = self._compare(top / bottom if bottom else math.inf, self.truth)
        yield replace(found, name=f"{self.field} / {self.over}")

    def right(self) -> dict[str, Any]:
        return {}


class Consistent(_Near):
    """`field` agrees with the answer's others: factor × Σ weight·value × Π value^power."""

    sum: dict[str, Number] = Field(default_factory=dict)
    product: dict[str, Number] = Field(default_factory=dict)
    factor: Number = 1.0

    @pydantic.model_validator(mode="after")
    def _has_terms(self) -> Self:
        if not self.sum and not self.product:
            raise ValueError("give a sum or a product")
        return self

    def checks(self, submission: Submission) -> Iterator[Check]:
        name = f"{self.field}: consistent"
        terms = [weight * submission.numbers(own) for own, weight in self.sum.items()]
        bases = [submission.numbers(own) for own in self.product]
        with np.errstate(all="ignore"):
            powers = np.power(bases, list(self.product.values()))
            implied = self.factor * np.sum(terms or 1.0) * powers.prod()
        if np.isfinite(implied):
            yield replace(self._compare(submission.numbers(self.field), implied), name=name)
        else:
            yield holds(name, False, "the other fields imply no finite value")


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _sign(name: str, value: float, truth: float) -> Check:
    reason = f"got {value:.4g}, and wanted the sign of {truth:.4g}"
    return holds(name, np.sign(value) == np.sign(truth), reason)
