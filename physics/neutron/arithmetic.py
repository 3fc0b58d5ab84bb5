"""The part of C that an instrument may use, evaluated on numbers or on JAX's tracers.

That is: `double` and `int` variables, assignments, `if`, the operators, and the functions of
math.h. Integers divide as in C. Printing is skipped, and `exit` refuses the parameters.
"""

import functools
import math
import operator
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pycparser import c_ast, c_parser

from probegym.kernels.neutron.rays import GRAVITY_M_S2, K_TO_V, V2_TO_MEV
from probegym.kernels.neutron.scattering import FWHM_TO_RMS
from probegym.physics.errors import InputError, unknown_name

ENGINE_HINT = "Run it with --engine mcstas."

CONSTANTS = {
    **dict.fromkeys(("PI", "M_PI"), math.pi),
    **{"DEG2RAD": math.pi / 180, "RAD2DEG": 180 / math.pi},
    **{"MIN2RAD": math.pi / 10800, "RAD2MIN": 10800 / math.pi},
    **{"K2V": K_TO_V, "Q2V": K_TO_V, "V2K": 1 / K_TO_V, "V2Q": 1 / K_TO_V},
    **{"VS2E": V2_TO_MEV, "SE2V": V2_TO_MEV**-0.5},
    **{"FWHM2RMS": FWHM_TO_RMS, "RMS2FWHM": 1 / FWHM_TO_RMS},
    **{"HBAR": 1.05457168e-34, "MNEUTRON": 1.67492728e-27, "GRAVITY": GRAVITY_M_S2, "NULL": 0.0},
}
_SAME = "sin cos tan sinh cosh tanh exp log log10 sqrt fabs floor ceil trunc fmod fmin fmax hypot"
_FUNCTIONS = (
    {name: name for name in _SAME.split()}
    | {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2")}
    | {"pow": "power"}
)
_OF_TWO = ("fmod", "fmin", "fmax", "hypot", "atan2", "pow")
_COMPARISONS = dict(
    zip(("<", "<=", ">", ">=", "==", "!="), ("lt", "le", "gt", "ge", "eq", "ne"), strict=True)
)
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_PRINTS = ("printf", "fprintf", "puts", "fflush")
_TEXT = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(/\*.*?\*/|//[^\n]*)|(/\*.*|["'][^\n]*)""",
    re.DOTALL,
)
"""Strings, characters and comments; and last, any of these that is never closed."""
_MAX_DEPTH = 200


class Value(NamedTuple):
    """A number or a string. `whole` marks a C integer."""

    number: Any
    whole: bool = False


class Unsupported(InputError):
    """C that the native engine does not evaluate. `line` counts from 0 within the text."""

    def __init__(self, what: str, line: int = 0) -> None:
        super().__init__(f"the native engine cannot evaluate {what}. {ENGINE_HINT}")
        self.what, self.line = what, line


def library(*values: Any) -> Any:
    """JAX's NumPy if a value is its own, else NumPy, which keeps float64."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def evaluate(text: str, names: Mapping[str, Value]) -> Value:
    """An expression. `monitor.intensity` is looked up as one name."""
    with np.errstate(all="ignore"):
        return _value(_expression(text), names)


def without_comments(text: str) -> str:
    return _TEXT.sub(lambda found: " " if found[1] else found[0], text)


def without_texts(text: str) -> str:
    """Less its comments, and with each string or character as a 0."""
    return _TEXT.sub(lambda found: " " if found[1] else found[2] or " 0 ", text)


def split_list(text: str) -> list[str]:
    """At the commas that are outside brackets and strings."""
    items, depth = [""], 0
    for piece in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and not depth:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def names_in(text: str) -> set[str]:
    """The variables of an expression."""
    nodes = [node for node, _ in _walk(_expression(text))]
    called = {id(node.name) for node in nodes if isinstance(node, c_ast.FuncCall)}
    return {n.name for n in nodes if isinstance(n, c_ast.ID) and id(n) not in called}


def comparison(text: str) -> tuple[str, str]:
    """The two sides of `a <= b` or `a >= b`, the smaller first."""
    sides = re.split(r"([<>])=?", text)
    if len(sides) != 3:
        raise InputError(f"A constraint is one comparison, such as 'a <= b'; got {text!r}.")
    return (sides[0], sides[2]) if sides[1] == "<" else (sides[2], sides[0])


def execute(text: str, names: MutableMapping[str, Value]) -> list[tuple[Any, int]]:
    """Run statements. Returns, for each `exit`, whether it is reached and its line."""
    exits: list[tuple[Any, int]] = []
    with np.errstate(all="ignore"):
        for node in _parsed(text):
            _run(node, names if isinstance(names, ChainMap) else ChainMap(names), True, exits)
    return exits


@functools.lru_cache(maxsize=2**14)
def _parsed(text: str) -> list[Any]:
    bare = _TEXT.sub(lambda m: " " + "\n" * m[0].count("\n") if m[1] else m[0], text)
    bare = re.sub(r"\bMPI_MASTER\s*\((?=\s*f?printf)(.*?;)(\s*)\)", r"\1\2", bare, flags=re.DOTALL)
    if found := re.search(r"^[ \t]*([#%]\s*\w+)", bare, re.MULTILINE):
        raise Unsupported(found[1], bare.count("\n", 0, found.start()))
    try:
        (function,) = c_parser.CParser().parse(f"void f() {{ {bare}\n}}").ext
    except (c_parser.ParseError, ValueError, RecursionError) as error:
        place = re.match(r"\D*?:(\d+)", str(error))
        line = min(int(place[1]) - 1, bare.count("\n")) if place else 0
        raise Unsupported(repr(text.split("\n")[line].strip()[:80]), line) from None
    if any(depth > _MAX_DEPTH for _, depth in _walk(function)):
        raise Unsupported(f"C nested more than {_MAX_DEPTH} deep")
    return function.body.block_items or []


def _expression(text: str) -> Any:
    try:
        (statement,) = _parsed(f"return {text}\n;")
        assert statement.expr is not None
    except (ValueError, AssertionError):
        raise Unsupported(f"the expression {text.strip()[:80]!r}") from None
    return statement.expr


def _walk(root: Any) -> Iterator[tuple[Any, int]]:
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        pending += [(child, depth + 1) for child in node]


def _refusal(node: Any, what: str | None = None) -> Unsupported:
    what = what or f"C's {re.sub('(?<=.)(?=[A-Z])', ' ', type(node).__name__).lower()}"
    return Unsupported(what, node.coord.line - 1 if node.coord else 0)


def _is_whole(node: Any) -> bool:
    """Of a declaration's or a cast's type."""
    kinds = set(getattr(node.type, "names", ())) if isinstance(node, c_ast.TypeDecl) else set()
    if not kinds or not kinds <= {"double", "float", "int", "long", "short", "char"}:
        raise _refusal(node, "arrays, pointers, structures or functions")
    return not kinds & {"double", "float"}


def _cast(number: Any, whole: bool) -> Value:
    return Value(library(number).trunc(number) if whole else number, whole)


def _truth(condition: Any) -> Value:
    return Value(library(condition).where(condition, 1.0, 0.0)[()], True)


def _numeric(node: Any, names: Mapping[str, Value]) -> Value:
    value = _value(node, names)
    if isinstance(value.number, str):
        raise _refusal(node, "arithmetic on a string")
    return value


def _value(node: Any, names: Mapping[str, Value]) -> Value:
    match node:
        case c_ast.Constant(type="string"):
            return Value(node.value[1:-1].replace("\\\n", ""))
        case c_ast.Constant(type="double" | "float" | "long double") if (
            "x" not in node.value.lower()
        ):
            return Value(np.float64(node.value.rstrip("fFlL")))
        case c_ast.Constant() if "int" in node.type:
            digits = re.sub("^0(?=[0-9])", "0o", node.value.rstrip("uUlL"))
            return Value(np.float64(min(int(digits[:100], 0), 2**64)), True)
        case c_ast.ID() if node.name in names:
            return names[node.name]
        case c_ast.ID() if node.name in CONSTANTS:
            return Value(np.float64(CONSTANTS[node.name]))
        case c_ast.ID():
            raise _refusal(node, f"{node.name}, which is no parameter, variable or constant")
        case c_ast.StructRef(type=".", name=c_ast.ID()) if any("." in name for name in names):
            if (name := f"{node.name.name}.{node.field.name}") not in names:
                raise unknown_name("quantity", name, names)
            return names[name]
        case c_ast.Cast():
            return _cast(_numeric(node.expr, names).number, _is_whole(node.to_type.type))
        case c_ast.UnaryOp(op="-" | "+" | "!"):
            number, whole = _numeric(node.expr, names)
            if node.op == "!":
                return _truth(number == 0)
            return Value(-number if node.op == "-" else number, whole)
        case c_ast.BinaryOp():
            return _binary(node, node.op, _numeric(node.left, names), _numeric(node.right, names))
        case c_ast.TernaryOp():
            test = _numeric(node.cond, names).number != 0
            yes, no = _value(node.iftrue, names), _value(node.iffalse, names)
            if library(test) is np:
                return Value((yes if test else no).number, yes.whole and no.whole)
            if isinstance(yes.number, str) or isinstance(no.number, str):
                raise _refusal(node, "a string that depends on a number")
            return Value(jnp.where(test, yes.number, no.number), yes.whole and no.whole)
        case c_ast.FuncCall(name=c_ast.ID()):
            return _call(node, names)
    raise _refusal(node, f"the operator {node.op}" if hasattr(node, "op") else None)


def _binary(node: Any, op: str, left: Value, right: Value) -> Value:
    a, b, whole = left.number, right.number, left.whole and right.whole
    if op in _BINARY:
        return _cast(_BINARY[op](a, b), whole)
    if op in _COMPARISONS:
        return _truth(getattr(operator, _COMPARISONS[op])(a, b))
    if op in ("&&", "||"):
        return _truth((a != 0) & (b != 0) if op == "&&" else (a != 0) | (b != 0))
    if op == "%" and whole:
        return Value(library(a, b).fmod(a, b), True)
    raise _refusal(node, f"the operator {op}")


def _call(node: Any, names: Mapping[str, Value]) -> Value:
    name, given = node.name.name, node.args.exprs if node.args else []
    if name == "strcmp" and len(given) == 2:
        a, b = (str(_value(part, names).number) for part in given)
        return Value(np.float64((a > b) - (a < b)), True)
    if name not in (*_FUNCTIONS, "abs", "round") or len(given) != 1 + (name in _OF_TWO):
        raise _refusal(node, f"the call of {name}")
    numbers = [_numeric(part, names).number for part in given]
    xp = library(*numbers)
    if name == "round":
        return Value(xp.trunc(numbers[0] + xp.sign(numbers[0]) / 2))
    if name == "abs":
        return _cast(xp.abs(numbers[0]), True)
    return Value(getattr(xp, _FUNCTIONS[name])(*numbers))


def _run(node: Any, names: ChainMap[str, Value], live: Any, exits: list[tuple[Any, int]]) -> None:
    """Both branches of an `if` run, and `live` says whether their assignments hold."""
    match node:
        case None | c_ast.EmptyStatement():
            pass
        case c_ast.Compound():
            inner = names.new_child()
            for item in node.block_items or ():
                _run(item, inner, live, exits)
        case c_ast.Decl():
            whole = _is_whole(node.type)
            start = np.float64(0) if node.init is None else _numeric(node.init, names).number
            names[node.name] = _cast(start, whole)
        case c_ast.Assignment(lvalue=c_ast.ID()) if node.lvalue.name in names:
            _assign(node, names, live)
        case c_ast.If():
            test = _numeric(node.cond, names).number != 0
            _run(node.iftrue, names, live & test, exits)
            _run(node.iffalse, names, live & ~test, exits)
        case c_ast.FuncCall(name=c_ast.ID(name="exit")):
            exits.append((live, node.coord.line - 1))
        case c_ast.FuncCall(name=c_ast.ID()):
            parts = [part for part, _ in _walk(node)]
            counts = any(getattr(part, "op", "").endswith(("++", "--")) for part in parts)
            if node.name.name not in _PRINTS or counts or c_ast.Assignment in map(type, parts):
                raise _refusal(node, f"the call of {node.name.name}")
        case c_ast.Assignment():
            _value(node.lvalue, names)
            raise _refusal(node)
        case _:
            raise _refusal(node, f"the operator {node.op[-2:]}" if hasattr(node, "op") else None)


def _assign(node: Any, names: ChainMap[str, Value], live: Any) -> Value:
    old, inner = _numeric(node.lvalue, names), node.rvalue
    chained = isinstance(inner, c_ast.Assignment) and getattr(inner.lvalue, "name", "") in names
    new = _assign(inner, names, live) if chained else _numeric(inner, names)
    if node.op != "=":
        new = _binary(node, node.op[:-1], old, new)
    number = _cast(new.number, old.whole).number
    if library(live) is jnp:
        number = jnp.where(live, number, old.number)
    elif not live:
        number = old.number
    scope = next(scope for scope in names.maps if node.lvalue.name in scope)
    scope[node.lvalue.name] = Value(number, old.whole)
    return scope[node.lvalue.name]
