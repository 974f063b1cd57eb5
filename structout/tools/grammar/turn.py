"""Tool calls as an expression."""

from dataclasses import replace

from structout.errors import GrammarError
from structout.pattern.automaton import matches
from structout.pattern.search import never_runs_out
from structout.pattern.terms import EMPTY, literal
from structout.schema.form import Array, Node, Object, Shape, Unenforced
from structout.syntax.expr import Expr, Framed, Json, Special, alternatives, loop, sequence, walk
from structout.syntax.parts import Parts, key_of, switch_of
from structout.syntax.schemas import SchemaReader
from structout.tokenizer import Tokenizer
from structout.tools.formats.notation import GAP, around
from structout.tools.formats.table import call_format
from structout.tools.grammar.markers import Markers, single_tokens, text_without
from structout.tools.grammar.raw_strings import regex
from structout.tools.grammar.schemas import Notation, shared_schema
from structout.tools.spec import Tools


def read_tools(spec: Tools, tokenizer: Tokenizer, schemas: SchemaReader) -> Expr:
    schemas.unenforced += [Unenforced(*entry) for entry in spec.unenforced]
    schemas.warnings += spec.warnings
    return _Turn(spec, tokenizer, schemas).read()


class _Turn:
    """Whatever comes before a call is joined to the call's opening in one term.

    A greedy lexer then never has to guess where free text stops and a marker starts.
    """

    def __init__(self, spec: Tools, tokenizer: Tokenizer, schemas: SchemaReader) -> None:
        self._spec = spec
        self._schemas = schemas
        self._stops = tokenizer.stop_tokens
        self._form = form = call_format(spec.format)
        self._markers = Markers(single_tokens(form.markers, tokenizer))
        self._in_arguments = single_tokens(form.style.markers if form.style else (), tokenizer)
        notation = Notation(
            form.style,
            tuple(self._in_arguments.items()),
            is_object=True,
            any_order=form.sorts_keys,
            for_server=spec.is_for_server,
        )
        arguments: dict[str, Parts] = {
            form.spell(tool.name): (shared_schema(schemas, tool.arguments, notation, owner=f'tool "{tool.name}"'),)
            for tool in spec.tools
            if schemas.alphabet is None or schemas.alphabet.has(tool.name)
        }
        if spec.tools and not arguments:
            raise GrammarError("the vocabulary can spell the name of no tool")
        self._calls = [self._call_parts(template, arguments) for template in form.calls] if arguments else []

    def read(self) -> Expr:
        spec, form = self._spec, self._form
        text = text_without(regex(form.forbidden(spec.names)))
        # A stop token is allowed wherever the text may end. An ending with one would only be a second reading of that.
        ends = [end for end in self._spellings(form.end) if not self._has_stop_token(end)]
        turn = self._turn(text, alternatives(*ends))
        if not form.preamble or spec.mode == "required" or spec.response:
            return turn
        before, after = self._around_answer(form.preamble)
        return sequence(loop(sequence(before, text, after), 0, 1), turn)

    def _has_stop_token(self, expr: Expr) -> bool:
        return any(isinstance(part, Special) and part.token in self._stops for part in walk(expr))

    def _around_answer(self, template: str) -> list[Expr]:
        return [alternatives(*self._spellings(half)) for half in around(template, "$answer")]

    def _turn(self, text: Expr, end: Expr) -> Expr:
        """`text` is any free text, and `end` what may come last."""
        spec, form = self._spec, self._form
        before, after = self._around_answer(form.answer)
        text_end = EMPTY if form.end == GAP else end  # Free text has its own blanks.
        answer = sequence(before, self._response() or text, after, text_end)
        if not spec.tools:
            return answer
        only_calls = spec.mode == "required"
        if only_calls or spec.response or form.answer:  # Calls cannot stand in the middle of text.
            remark = sequence(before, EMPTY if only_calls or spec.response else text, after)
            lead = alternatives(EMPTY, remark) if form.answer_may_lead else EMPTY
            calls = sequence(self._run_of_calls(lead, form.open), end)
            return calls if only_calls else alternatives(answer, calls)
        opening = form.open.lstrip(GAP)
        if not spec.parallel:
            return alternatives(text, sequence(self._run_of_calls(text, opening), end))
        # Where nothing encloses the calls, free text is all the separator that they need.
        return sequence(loop(self._run_of_calls(text, opening) if opening else self._call([text])), text, text_end)

    def _run_of_calls(self, before: Expr, opening: str) -> Expr:
        form = self._form
        opens, closes = [sequence(before, one) for one in self._spellings(opening)], self._spellings(form.close)
        others = loop(self._call(self._spellings(form.separator))) if self._spec.parallel else EMPTY
        if form.paired:
            pairs = zip(opens, closes, strict=True)
            return alternatives(*(sequence(self._call([start]), others, close) for start, close in pairs))
        return sequence(self._call(opens), others, alternatives(*closes))

    def _call(self, befores: list[Expr]) -> Expr:
        """One call, after any of `befores`."""
        return alternatives(
            *(
                sequence(alternatives(*(sequence(before, lead) for before in befores for lead in leads)), rest)
                for leads, rest in self._calls
            )
        )

    def _call_parts(self, template: str, arguments: dict[str, Parts]) -> tuple[list[Expr], Expr]:
        """The spellings of what leads up to a tool's name, and the rest of the call."""
        lead, rest = around(template, "$name")
        middle, tail = around(rest, "$arguments")

        def between(name: str) -> Parts:
            return self._markers.parts(middle, id=(regex(self._form.id),), name=(literal(name),))

        usual = None if "$name" in middle else between("")
        sequels = {
            key_of(name): (between(name) if usual is None else usual) + parts for name, parts in arguments.items()
        }
        inside = [*self._in_arguments, *self._markers.split(middle)[1::2]]
        named = Framed((switch_of(sequels),), frozenset(self._markers.tokens[name] for name in inside))
        return self._spellings(lead), sequence(named, alternatives(*self._spellings(tail)))

    def _spellings(self, template: str) -> list[Expr]:
        return self._markers.spellings(template, id=regex(self._form.id))

    def _response(self) -> Json | None:
        if not self._spec.response:
            return None
        value = self._schemas.read(self._spec.response, owner="the response")
        if not (self._form.bare_keys and self._spec.tools):
            return value
        keys, in_a_list = self._form.bare_keys, bool(self._form.open)
        return replace(
            value, node=_unlike_a_list_of_calls(value.node, keys) if in_a_list else _unlike_a_call(value.node, keys)
        )


def _unlike_a_list_of_calls(node: Node, keys: tuple[str, str]) -> Node:
    def narrowed(shape: Shape) -> Shape:
        if not isinstance(shape, Array):
            return shape
        first = [replace(item, node=_unlike_a_call(item.node, keys)) for item in (*shape.prefix, shape.rest)[0]]
        return replace(shape, prefix=(tuple(first), *shape.prefix[1:])) if first else shape

    return Node(tuple(map(narrowed, node.shapes)))


def _unlike_a_call(node: Node, keys: tuple[str, str]) -> Node:
    """Where a call is bare JSON, an answer with both of its keys would pass for a call that nothing has checked."""
    return Node(tuple(_without_one_of(shape, *keys) if isinstance(shape, Object) else shape for shape in node.shapes))


def _without_one_of(shape: Object, name_key: str, arguments_key: str) -> Object:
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
