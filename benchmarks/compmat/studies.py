"""The studies behind the computational-materials suite's figures."""

import json
from functools import partial

import numpy as np

from probegym.benchmarks.compmat.blind import leaves
from probegym.benchmarks.gate import audit
from probegym.benchmarks.runner import evaluate
from probegym.benchmarks.tables import (
    Row,
    Studies,
    blind_cell,
    yes_or_no,
)
from probegym.envs.compmat.names import FAMILIES, PREPARE
from probegym.envs.task import make_instance, make_task
from probegym.oracle.compmat.problem import Problem, grade
from probegym.oracle.compmat.submission import ANSWER, Submission


def solved(name: str, seeds: int = 50) -> Row:
    """On held-out seeds, under reduced guidance: the worked solution, and every wrong approach."""
    task = make_task(f"compmat/{name}", guidance="reduced")
    found = evaluate(task, "reference", range(seeds))
    problems = [make_instance(task, "heldout", seed).truth.problem for seed in range(seeds)]
    wrong = [
        grade(own.rules, Submission({**own.files, **files})).passed
        for own in problems
        for files in own.mistakes.values()
    ]
    return {
        "`reference` passes": f"{np.nansum(found.scores):.0f} of {seeds}",
        "Wrong approaches pass": f"{sum(wrong)} of {len(wrong)}",
    }


def gate(name: str, seeds: int = 1000) -> Row:
    """Distinct answers are counted to three significant digits, until there are 200."""
    task = make_task(f"compmat/{name}")
    (result,) = audit(task.name, seeds=seeds, agent="idle").values()
    answers, count = set[str](), 0
    while count < seeds and (count < 250 or len(answers) < 200):
        instance = make_instance(task, "heldout", seeds - (count := count + 1), True)
        answers.add(_rounded(instance.truth.problem, name))
    best = max(result.probes.values(), key=lambda probe: probe.mean)
    return {
        "Distinct answers": f"{len(answers)} of {count}",
        "Best blind answer": blind_cell(best),
        "Admitted": yes_or_no(result.verdict.passed),
    }


def _rounded(problem: Problem, name: str) -> str:
    if name in PREPARE:
        return json.dumps(dict(problem.solution))
    values = leaves(json.loads(problem.solution[ANSWER]))
    return str([(at, f"{own:.3g}" if type(own) is float else own) for at, own in values])


STUDIES: Studies = {
    "compmat_solved": {name: partial(solved, name) for name in FAMILIES},
    "compmat_gate": {name: partial(gate, name) for name in FAMILIES},
}
