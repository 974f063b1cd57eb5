"""Tool calls as an expression."""

import re
from dataclasses import replace
from itertools import product

from structout.errors import GrammarError
from structout.meter import spend
from structout.pattern.automaton import matches, never_runs_out
from structout.pattern.charset import CharSet
from structout.pattern.parse import parse_whole
from structout.pattern.terms import EMPTY, chars, concat, either, literal, repeat, words
from structout.schema.form import Node, Object
from structout.specs.call_formats import call_format
from structout.specs.tools import Tool, Tools
from structout.syntax.expr import Expr, Json, alternatives, loop, sequence
from structout.syntax.markers import Markers, text_without
from structout.syntax.schemas import SchemaReader
from structout.tokenizer import Tokenizer

_BLANK = chars(CharSet.of(" \t\n\r"))
_GAP = repeat(_BLANK, 0, 16)


def read_tools(spec: Tools, tokenizer: Tokenizer, schemas: SchemaReader) -> Expr:
    return _Turn(spec, tokenizer, schemas).read()


class _Turn:
    """Whatever comes before a call is joined to the call's opening in one term.

    A greedy lexer then never has to guess where free text stops and a marker starts.
    """

    def __init__(self, spec: Tools, tokenizer: Tokenizer, schemas: SchemaReader) -> None:
        self._spec = spec
        self._schemas = schemas
        self._form = call_format(spec.format)
        self._markers = Markers(self._form.markers, tokenizer)
        arguments = {self._form.spell(tool.name): self._arguments(tool) for tool in spec.tools}
        self._calls = [self._call_parts(template, arguments) for template in self._form.calls]

    def read(self) -> Expr:
        spec, form = self._spec, self._form
        if spec.mode == "required":
            return self._run_of_calls(EMPTY)
        text = self._free_text()
        if spec.response or form.answer or not spec.tools:
            before, _, after = form.answer.partition("$answer")
            answer = sequence(self._piece(before), self._response() or text, self._piece(after))
            return alternatives(answer, self._run_of_calls(EMPTY)) if spec.tools else answer
        if not spec.parallel:
            return alternatives(text, self._run_of_calls(text))
        # Where nothing encloses the calls, free text is all the separator that they need.
        return sequence(loop(self._run_of_calls(text) if form.open else self._call([text])), text)

    def _free_text(self) -> Expr:
        """Text that no parser could take for a call, however it is spaced."""
        telltales = words(self._form.markers)
        if self._form.bare_keys:
            key = concat(literal(f'"{self._form.bare_keys[0]}"'), repeat(_BLANK), literal(":"))
            telltales = either(telltales, key)
        return text_without(telltales)

    def _run_of_calls(self, before: Expr) -> Expr:
        form = self._form
        first = self._call([sequence(before, opening) for opening in self._spellings(form.open)])
        others = loop(self._call(self._spellings(form.separator))) if self._spec.parallel else EMPTY
        return sequence(first, others, alternatives(*self._spellings(form.close)))

    def _call(self, befores: list[Expr]) -> Expr:
        return alternatives(
            *(
                sequence(alternatives(*(sequence(before, lead) for before in befores for lead in leads)), rest)
                for leads, rest in self._calls
            )
        )

    def _call_parts(self, template: str, arguments: dict[str, Json]) -> tuple[list[Expr], Expr]:
        """The spellings of what leads up to a tool's name, and the rest of the call."""
        leads, middles, tails = map(self._spellings, re.split(r"\$name|\$arguments", template))
        spend(len(arguments) * len(middles))
        named = (
            sequence(alternatives(*(sequence(literal(name), middle) for middle in middles)), value)
            for name, value in arguments.items()
        )
        return leads, sequence(alternatives(*named), alternatives(*tails))

    def _spellings(self, template: str) -> list[Expr]:
        """A part of a template, with and without each of its optional parts."""
        choices = [("", part) if at % 2 else (part,) for at, part in enumerate(re.split(r"[()]", template))]
        return [self._piece("".join(chosen)) for chosen in product(*choices)]

    def _piece(self, template: str) -> Expr:
        parts = re.split(r"(~|\$id)", template)
        blanks = {"~": _GAP, "$id": parse_whole(self._form.id)}
        return sequence(*(blanks.get(part) or self._markers.literal(part) for part in parts))

    def _arguments(self, tool: Tool) -> Json:
        owner = f'tool "{tool.name}"'
        value = self._schemas.read(tool.arguments, owner=owner)
        if not (objects := tuple(shape for shape in value.node.shapes if isinstance(shape, Object))):
            raise GrammarError(f"{owner}: its arguments must be a JSON object, and the schema allows none", "")
        return value if len(objects) == len(value.node.shapes) else replace(value, node=Node(objects))

    def _response(self) -> Json | None:
        if not self._spec.response:
            return None
        value = self._schemas.read(self._spec.response, owner="the response")
        if not (self._form.bare_keys and self._spec.tools):
            return value
        shapes = (_unlike_a_call(s, *self._form.bare_keys) if isinstance(s, Object) else s for s in value.node.shapes)
        return replace(value, node=Node(tuple(shapes)))


def _unlike_a_call(shape: Object, name_key: str, arguments_key: str) -> Object:
    """Where a call is bare JSON, an answer with both of its keys would pass for a call that nothing has checked."""
    for key in (arguments_key, name_key):
        if all(member.name != key for member in shape.properties):
            takers = [extra.keys for extra in shape.extras if matches(extra.keys.term, key)]
            if key in shape.reserved or not takers:
                return shape
            if all(never_runs_out(keys.term) for keys in takers):
                return replace(shape, reserved=tuple(sorted((*shape.reserved, key))))
    raise GrammarError(
        f'the response: in this format an object with "{name_key}" and "{arguments_key}" is a call; rename one', ""
    )
