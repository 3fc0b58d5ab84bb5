"""Finding and reading the decks that an answer's `runs` name."""

import abc
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

from probegym.oracle.compmat.problem import answer_file
from probegym.oracle.compmat.rules import Rule
from probegym.oracle.compmat.submission import ANSWER, Fault, Submission
from probegym.oracle.verdict import Cause, Check, holds
from probegym.physics.compmat.decks.lammps import read_lammps
from probegym.physics.compmat.decks.pw import read_pw
from probegym.physics.compmat.decks.tb2j import read_tb2j
from probegym.physics.compmat.decks.text import Read, Refusal
from probegym.physics.compmat.decks.vampire import read_vampire
from probegym.physics.compmat.decks.vasp import read_poscar, read_vasp_deck
from probegym.physics.errors import InputError
from probegym.physics.settings import ANY_CASE

Code = Annotated[Literal["vasp", "pw", "lammps", "vampire", "tb2j"], ANY_CASE]
_READERS: dict[str, tuple[str, Callable[[str, Read], Any]]] = {
    "vasp": ("INCAR", lambda _, read: read_vasp_deck(read)),
    "poscar": ("POSCAR", lambda text, _: read_poscar(text)),
    "pw": ("pw.in", lambda text, _: read_pw(text)),
    "lammps": ("in.lammps", read_lammps),
    "vampire": ("input", read_vampire),
    "tb2j": ("tb2j.sh", lambda text, _: read_tb2j(text)),
}
"""The file that a folder must hold, and its reader."""
_read: WeakKeyDictionary[Submission, dict[tuple[str, str], Any]] = WeakKeyDictionary()


class DeckRule(Rule):
    """Of the deck that `runs` lists under the label `run`, or else of that at `path`."""

    code: Code
    run: str = ""
    path: str = ""

    def model_post_init(self, _: Any) -> None:
        if bool(self.run) == bool(self.path):
            raise ValueError("give either run or path")

    @property
    def label(self) -> str:
        return self.run or self.path

    @abc.abstractmethod
    def _checks(self, deck: Any) -> Iterable[Check]: ...

    def checks(self, submission: Submission) -> Iterator[Check]:
        """A deck that cannot be read fails once for all of its rules, as `grade` joins faults."""
        known, key = _read.setdefault(submission, {}), (self.code, self._path(submission))
        if key not in known:
            try:
                known[key] = _deck(submission, *key)
            except InputError as error:
                known[key] = error
        try:
            if isinstance(known[key], InputError):
                raise known[key].with_traceback(None)
            yield from self._checks(known[key])
        except InputError as error:
            topic = error.topic if isinstance(error, Refusal) else "readable"
            raise Fault(str(error), "software usage", f"{self.label}: {topic}") from None

    def _path(self, submission: Submission) -> str:
        if self.path:
            return self.path
        runs = submission.field("runs")
        if not isinstance(runs, dict) or not isinstance(runs.get(self.run), str):
            raise Fault(f"runs in {ANSWER} must be an object that gives a path for {self.run!r}.")
        return str(runs[self.run])

    def _holds(self, name: str, passed: object, reason: str, cause: Cause = "scientific") -> Check:
        return holds(f"{self.label}: {name}", passed, reason, cause)


def _deck(submission: Submission, code: str, path: str) -> Any:
    def read(name: str) -> str | None:
        whole = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        return submission.text(whole) if submission.exists(whole) else None

    main, reader = _READERS[code]
    if not submission.exists(path := posixpath.normpath(path)):
        path = posixpath.normpath(posixpath.join(path, main))
    if code == "vasp":
        for name in ("INCAR", "POSCAR"):
            submission.text(posixpath.normpath(posixpath.join(path, "..", name)))
    return reader(submission.text(path), read)


def deck_answer(runs: Mapping[str, str], files: Mapping[str, str]) -> dict[str, str]:
    return {**files, **answer_file({"runs": runs})}
