"""Reading `.instr` files with mccode-antlr's grammar, which needs neither McStas nor a network."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probegym.physics.errors import InputError, need_extra
from probegym.physics.files import PathLike
from probegym.physics.neutron.arithmetic import (
    ENGINE_HINT,
    Unsupported,
    evaluate,
    execute,
    without_comments,
)
from probegym.physics.neutron.installation import example
from probegym.physics.neutron.instrument import (
    MAX_COMPONENTS,
    Code,
    Component,
    Instrument,
    Origin,
    Parameter,
    literal,
)
from probegym.physics.reading import check_size

MAX_BYTES = 2**20
MAX_INCLUDES = 100

Find = Callable[[Path, str], tuple[Path, str] | None]
"""Given a file and a name that it includes: that other file and its text, if there is one."""

_WORDS = """Absolute At Category Component UserVars Define Declare End Finally Initialize Instrument
    Relative Rotated Previous Trace Extend Group Save Jump When Next Iterate Myself Copy Split
    Removable Cpu Dependency Shell Search MetaData"""
_KEYWORDS = {word.upper(): word for word in _WORDS.split()} | {"INITIALISE": "Initialize"}
_TYPES = ("double", "float", "int", "long", "short", "char", "unsigned", "string", "vector", "NULL")
_INCLUDE = re.compile(r'^[ \t]*%include[ \t]+"([^"\n]*)"', re.MULTILINE)


def read_instrument(path: PathLike) -> Instrument:
    """A `.instr` file, with its `%include`s. What the native engine cannot honour is refused."""
    return _Reader(_on_disk, False).read(Path(path), read_text(Path(path)))


def read_whole(
    text: str, path: PathLike = "instrument.instr", find: Find | None = None
) -> Instrument:
    """With all that McStas needs to run it, but no comments. It opens no file: an `%include`
    gets only what `find` gives."""
    if len(text) > MAX_BYTES:
        raise InputError(f"An instrument file has at most {MAX_BYTES:,} bytes.")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    return _Reader(find or (lambda beside, name: None), True).read(Path(path), text)


def read_example(path: Path) -> Instrument:
    """One of McStas's own, whole."""
    return read_whole(read_text(path), path, _on_disk)


def _on_disk(beside: Path, name: str) -> tuple[Path, str] | None:
    path = beside.parent / name if (beside.parent / name).is_file() else example(name)
    return None if path is None else (path, read_text(path))


def read_text(path: Path) -> str:
    check_size(path, MAX_BYTES)
    return path.read_text("utf-8-sig", "surrogateescape")


def with_defaults(path: PathLike, values: Mapping[str, Any]) -> str:
    """The file's own text, with new defaults. It may hold anything that McStas reads."""
    path = Path(path)
    check_size(path, MAX_BYTES)
    text = path.read_bytes().decode("utf-8", "surrogateescape")
    tokens = _tokens(path, text.replace("\ufeff", " ").replace("\r", "\n"))
    start = next((i for i, token in enumerate(tokens) if token.text == "("), 0)
    listed = _parsed(tokens[start:], "instrument_parameters").instrument_parameter()
    if others := set(values) - {entry.Identifier().getText() for entry in listed}:
        raise InputError(f"{min(others)} is not declared in {path} itself. Declare it there.")
    for entry in reversed(listed):
        if (name := entry.Identifier().getText()) in values:
            end = entry.stop.stop + 1
            first = entry.Assign().symbol.start if entry.Assign() else end
            text = f"{text[:first]}={literal(values[name])}{text[end:]}"
    return text


def _tokens(path: Path, text: str) -> list[Any]:
    """As in McStas, its keywords count in any letter case, and those of C++ are plain names."""
    need_extra("mcstas", "mccode_antlr", "antlr4")
    from antlr4 import InputStream
    from mccode_antlr.grammar.McInstrLexer import McInstrLexer

    stream = InputStream(text)
    stream.name = str(path)
    lexer = _strict(McInstrLexer(stream), path)
    tokens = [token for token in lexer.getAllTokens() if not token.channel]
    naming = (lexer.Instrument, lexer.Component, lexer.Relative, lexer.Group)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.text.upper() in _KEYWORDS:
            token.type = getattr(lexer, _KEYWORDS[token.text.upper()])
        elif token.text.isidentifier() and (
            token.text not in _TYPES or getattr(before, "type", 0) in naming
        ):
            token.type = lexer.Identifier
    if not tokens:
        raise InputError(f"{path} holds no instrument.")
    return tokens


def _strict(recogniser: Any, path: Path | None = None) -> Any:
    from antlr4.error.ErrorListener import ErrorListener

    class Refuse(ErrorListener):  # type: ignore[misc]
        def syntaxError(self, _: Any, token: Any, line: int, __: Any, why: str, ___: Any) -> None:
            origin = Origin(token.getInputStream().name if token else str(path), line)
            what = (
                repr(token.text[:40]) if token else ascii(why.rpartition(": ")[2].strip("'")[:40])
            )
            raise origin.error(f"the native reader cannot follow the text at {what}. {ENGINE_HINT}")

    recogniser.removeErrorListeners()
    recogniser.addErrorListener(Refuse())
    return recogniser


def _parsed(tokens: list[Any], rule: str) -> Any:
    from antlr4 import CommonTokenStream
    from antlr4.ListTokenSource import ListTokenSource
    from mccode_antlr.grammar import McInstrParser

    try:
        return getattr(_strict(McInstrParser(CommonTokenStream(ListTokenSource(tokens)))), rule)()
    except RecursionError:
        raise _origin(tokens[0]).error("an expression is nested too deeply.") from None


def _origin(token: Any) -> Origin:
    return Origin(token.getInputStream().name, token.line)


def _source(node: Any) -> str:
    return str(node.start.getInputStream().getText(node.start.start, node.stop.stop))


def _line(node: Any) -> str:
    return re.sub(r"(?<!\s)\s*\n\s*", " ", without_comments(_source(node)))


def _refusal(node: Any, what: str) -> InputError:
    return _origin(node.start).error(f"the native engine cannot honour {what}. {ENGINE_HINT}")


@dataclass
class _Reader:
    find: Find
    whole: bool
    others: dict[str, str] = field(default_factory=dict)
    components: list[Component] = field(default_factory=list)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    declare: list[Code] = field(default_factory=list)
    initialize: list[Code] = field(default_factory=list)
    instances: int = 0
    includes: int = 0

    def read(self, path: Path, text: str) -> Instrument:
        name, parameters = self.instrument(path, text, True), self.parameters.values()
        blocks = self.declare, self.initialize, self.others
        return Instrument(name, self.components, list(parameters), *blocks)

    def instrument(self, path: Path, text: str, main: bool) -> str:
        """An included one's blocks come before those of the file that includes it."""
        tree = _parsed(list(self.spliced(path, text)), "prog").instrument_definition()
        own: set[str] = set()
        for entry in tree.instrument_parameters().instrument_parameter():
            if (parameter := _parameter(entry)).name in own:
                raise _origin(entry.start).error(f"{parameter.name} is declared twice.")
            own.add(parameter.name)
            self.parameters.setdefault(parameter.name, parameter)
        for child in (*tree.getChildren(), *tree.instrument_trace().getChildren()):
            kind = type(child).__name__.removesuffix("Context")
            if kind.startswith(("Shell", "Search")):
                raise _refusal(child, child.start.text.upper())
            if kind in ("Uservars", "Save", "Finally") and not self.whole:
                self.inert(child)
            elif kind == "Component_instance":
                self.component(child, path, main)
            elif kind == "Instrument_trace_include":
                self.instrument(*self.included(child.stop), False)
        if self.whole:
            self.keep_others(tree)
        self.declare += self.blocks(tree.declare())
        self.initialize += self.blocks(tree.initialise())
        return str(tree.Identifier().getText())

    def keep_others(self, tree: Any) -> None:
        for node in (tree.uservars(), tree.save(), tree.finally_()):
            for code in self.blocks(node):
                key = node.start.text.upper()
                self.others[key] = f"{self.others.get(key, '')}\n{code.text}".strip()
        if flags := tree.dependency():
            before = self.others.get("DEPENDENCY", "")
            self.others["DEPENDENCY"] = f"{before} {flags.stop.text[1:-1]}".strip()

    def spliced(self, path: Path, text: str) -> Iterator[Any]:
        """An included file that is no whole instrument stands in place of its `%include`."""
        tokens = iter(_tokens(path, text))
        for token in tokens:
            if token.text.startswith("#"):
                raise _origin(token).error(
                    f"the native reader has no {token.text[:20]}. {ENGINE_HINT}"
                )
            if token.text == "%include" and (name := next(tokens, None)):
                inner = self.included(name)
                if not re.search(r"\bDEFINE\s+INSTRUMENT\b", inner[1], re.IGNORECASE):
                    yield from self.spliced(*inner)
                    continue
                yield token
                token = name
            yield token

    def included(self, token: Any, name: str | None = None, lines_on: int = 0) -> tuple[Path, str]:
        name, self.includes = name or token.text.strip('"'), self.includes + 1
        if self.includes > 2 * MAX_INCLUDES:
            raise _origin(token).error(f"over {MAX_INCLUDES} files are included, or one by itself.")
        if (found := self.find(Path(_origin(token).file), name)) is None:
            message = f'%include "{name}" is no file beside this one. {ENGINE_HINT}'
            raise _origin(token).error(message, lines_on)
        return found

    def blocks(self, node: Any) -> Iterator[Code]:
        if node is None:
            return
        for child in node.multi_block().getChildren():
            if not hasattr(child, "start"):
                raise _refusal(node, f"{child.getText()} in {node.start.text}")
            text, origin = _source(child)[2:-2], _origin(child.start)
            if self.whole:
                if text := self.tidied(text, child.start):
                    yield Code(text, origin)
                continue
            parts = re.split(_INCLUDE, text)
            lines = 0
            for index, part in enumerate(parts):
                if index % 2:
                    inner, own = self.included(child.start, part, lines)
                    yield Code(own, Origin(str(inner), 1))
                else:
                    yield Code(part, origin._replace(line=origin.line + lines))
                    lines += part.count("\n")

    def tidied(self, text: str, token: Any) -> str:
        """C without comments or blank lines. An `%include` that is not found is left to McStas."""

        def expanded(match: re.Match[str]) -> str:
            if self.find(Path(_origin(token).file), match[1]) is None:
                return match[0]
            return without_comments(self.included(token, match[1])[1])

        lines = _INCLUDE.sub(expanded, without_comments(text)).split("\n")
        return "\n".join(line.rstrip() for line in lines if line.strip())

    def inert(self, node: Any) -> None:
        """A block that does nothing but print."""
        for code in self.blocks(node):
            names: dict[str, Any] = {}
            try:
                idle = not execute(code.text, names) and not names
            except Unsupported:
                idle = False
            if not idle:
                raise _refusal(node, f"the C in {node.start.text.upper()}")

    def component(self, node: Any, path: Path, main: bool) -> None:
        self.instances += 1
        if self.instances > MAX_COMPONENTS:
            raise _origin(node.start).error(f"there are over {MAX_COMPONENTS:,} components.")
        if node.Removable() and not main:
            return
        origins, kind = {"": _origin(node.start)}, node.component_type()
        given: dict[str, Any] = {}
        clauses: dict[str, str | None] = {}
        if kind.getChildCount() > 1:
            copied = self.named(self.reference(kind.component_ref()), node)
            given = {"when": copied.when, "group": copied.group, **dict(copied.arguments)}
            kind, clauses = copied.kind, {"extend": copied.extend, "jump": copied.jump}
        else:
            kind = kind.getText()
            if self.find(path, f"{kind}.comp") is not None:
                raise _refusal(node, f"your own {kind}.comp")
        if node.jumps():
            clauses["jump"] = _line(node.jumps())
        if node.extend():
            block = node.extend().unparsed_block()
            clauses["extend"] = self.tidied(_source(block)[2:-2], block.start) or None
        for key, clause in (("jump", node.jumps()), ("extend", node.extend())):
            if clauses.get(key) and not self.whole:
                raise _refusal(clause, key.upper())
        listed = node.instance_parameters()
        for entry in listed.instance_parameter() if listed else ():
            key = entry.start.text
            if key in origins or key in ("at", "relative", "rotated_relative", "origins"):
                raise _origin(entry.start).error(f"{key} is given twice, or is no parameter.")
            given[key], origins[key] = _line(entry).partition("=")[2], _origin(entry.start)
        for key, clause in (("AT", node.place()), ("ROTATED", node.orientation())):
            if clause:
                origins[key] = _origin(clause.start)
                given[key.lower()] = [_line(part) for part in clause.coords().expr()]
                frame = self.reference(clause.reference().component_ref())
                given["relative" if key == "AT" else "rotated_relative"] = frame
        if node.when():
            test = node.when().expr()
            test = test.expr() if type(test).__name__ == "ExpressionGroupingContext" else test
            given["when"], origins["WHEN"] = _line(test), _origin(node.when().start)
        if node.groupref():
            given["group"] = node.groupref().stop.text
        if node.split():
            given["split"] = _line(node.split().expr()) if node.split().expr() else "10"
        name = node.instance_name()
        if name.start.text.upper() in ("COPY", "MYSELF"):
            stem = name.getChild(2).getText() if name.getChildCount() > 1 else "Comp"
            name = f"{stem}_{self.instances}"
        else:
            name = name.getText()
        self.components.append(Component(name, kind, origins=origins, **given).replaced(**clauses))

    def reference(self, node: Any) -> str | None:
        if node is None:
            return None
        if node.start.text.upper() != "PREVIOUS":
            return str(node.getText())
        back = int(node.getChild(2).getText()) if node.getChildCount() > 1 else 1
        if not 0 < back <= max(len(self.components), 1):
            raise _origin(node.start).error(f"{node.getText()} names no component.")
        return self.components[-back].name if self.components else None

    def named(self, name: str | None, node: Any) -> Component:
        for component in self.components:
            if component.name == name:
                return component
        raise _origin(node.start).error(f"COPY names no earlier component ({name}).")


def _parameter(entry: Any) -> Parameter:
    name = entry.Identifier().getText()
    kind = {"Integer": "int", "String": "string"}.get(type(entry).__name__[19:-7], "double")
    if not entry.Assign():
        return Parameter(name, None, kind)
    start = entry.Assign().symbol.stop + 1
    text = entry.start.getInputStream().getText(start, entry.stop.stop)
    try:
        # McStas reads a default as a decimal, even with a leading zero.
        value = evaluate(re.sub(r"^([\s+-]*)0+(?=\d)", r"\1", text), {}).number
    except Unsupported as error:
        raise _origin(entry.start).error(f"{name}: {error}") from None
    if kind == "string":
        return Parameter(name, value if isinstance(value, str) else "NULL", kind)
    return Parameter(name, value if isinstance(value, str) else float(value), kind)
