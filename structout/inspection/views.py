"""A grammar and a matcher as a notebook shows them."""

import json
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import NamedTuple

from structout.core.sequence import TokenSequence
from structout.errors import StructoutError
from structout.inspection import markup
from structout.inspection.glossary import Glossary
from structout.inspection.language import Language
from structout.inspection.sample import sample
from structout.inspection.values import is_untyped, says_something
from structout.inspection.wording import counted, quoted, shape_phrase, values_phrase, visible
from structout.intake.read import Syntax
from structout.schema.form import Array, Node, Object, Shape, String
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag
from structout.syntax.expr import Json
from structout.syntax.schemas import SchemaReader
from structout.tokenizer import Tokenizer
from structout.tools.spec import Tools

_ROWS, _CHIPS, _CHARACTERS = 30, 48, 1500
_MOST_ROWS = 1000
_RECENT_TOKENS = 120
_KEY_ORDERS = {
    "auto": "Required keys come in this order, and optional ones anywhere.",
    "schema": "Keys come in this order.",
    "any": "Keys come in any order.",
}


def grammar_html(language: Language, syntax: Syntax, backend: str) -> str:
    left_out: list[str] = []
    left_to_python: list[str] = []
    for entry in syntax.unenforced:
        place = markup.code(entry.pointer or "the root")
        row = markup.line(markup.chip(entry.keyword, markup.AMBER), "at ", place, f": {entry.reason}")
        (left_to_python if language.glossary.is_left_to_python(entry) else left_out).append(row)
    warnings = [markup.line(markup.badge("warning", markup.AMBER), f" {warning}") for warning in syntax.warnings]
    return markup.card(
        markup.heading(f"{type(language.spec).__name__} grammar", markup.badge(backend, markup.BLUE)),
        markup.section("Enforced", *_unless_limited(_enforced(language))),
        markup.section("Left out by strict=False", *_first(left_out)) if left_out else "",
        markup.section("Checked only by pydantic", *_first(left_to_python)) if left_to_python else "",
        markup.section("Warnings", *_first(warnings)) if warnings else "",
        markup.section("Sample", *_unless_limited(_sample(language))),
    )


def _unless_limited(parts: Iterator[str]) -> list[str]:
    """A grammar that has compiled must not fail to show."""
    try:
        return list(parts)
    except StructoutError as error:
        return [markup.line(markup.faint(f"Not shown: {error}"))]


def _first(rows: Iterable[str]) -> list[str]:
    """The first rows, and the others behind a click. Shared definitions can make an outline of billions."""
    shown = list(islice(rows, _MOST_ROWS + 1))
    if shown[_MOST_ROWS:]:
        shown[_MOST_ROWS] = markup.line(markup.faint("and more"))
    if not (rest := shown[_ROWS:]):
        return shown
    label = "more rows" if shown[_MOST_ROWS:] else counted(len(rest), "more row")
    return [*shown[:_ROWS], markup.folded(label, *rest)]


def _sample(language: Language) -> Iterator[str]:
    yield markup.block(markup.head(sample(language, 0), _CHARACTERS) or markup.faint("the empty text"))


def _enforced(language: Language) -> Iterator[str]:
    with language.meter():
        match spec := language.spec:
            case JsonSchema() if isinstance(language.root, Json):
                rows = _first(_outline(_Part(markup.faint("the answer"), [language.root.node]), language.glossary))
                if any(isinstance(shape, Object) and shape.properties[1:] for shape in language.root.node.shapes):
                    rows.append(markup.line(markup.faint(_KEY_ORDERS[spec.key_order])))
            case Tools():
                rows = [markup.line(_turn_phrase(spec)), *_first(_tool_rows(spec, language.glossary))]
            case Choice():
                rows = _chips([markup.chip(quoted(text), markup.GREY) for text in spec.options[:_CHIPS]], spec.options)
            case Regex():
                rows = [markup.block(markup.head(spec.pattern, _CHARACTERS))]
            case Ebnf() | Lark():
                rows = [markup.block(markup.head(spec.text.strip(), _CHARACTERS))]
            case StructuralTag():
                rows = [markup.block(markup.head(json.dumps(spec.tag, ensure_ascii=False), _CHARACTERS))]
    yield from rows


def _turn_phrase(spec: Tools) -> str:
    answer = "a response" if spec.response else "free text"
    calls = f"{'one or more calls' if spec.parallel else 'one call'} in the {spec.format} format"
    return {"none": f"Only {answer}.", "required": f"Only {calls}.", "auto": f"Either {answer}, or {calls}."}[spec.mode]


def _tool_rows(spec: Tools, glossary: Glossary) -> Iterator[str]:
    schemas = [(markup.code(f"{tool.name}()"), tool.arguments) for tool in spec.tools]
    for label, schema in chain(schemas, [(markup.faint("the response"), spec.response)] if spec.response else []):
        yield from _outline(_Part(label, [SchemaReader().read(schema).node]), glossary)


class _Part(NamedTuple):
    """A value that gets a row."""

    label: str
    nodes: list[Node]
    note: str = ""


def _outline(part: _Part, glossary: Glossary, outer: tuple[Node, ...] = (), indent: int = 0) -> Iterator[str]:
    """A row for a value, and rows for its parts. `outer` has the nodes that it lies in."""
    label, nodes, note = part
    is_recursive, lacks_type = any(node in outer for node in nodes), any(map(is_untyped, nodes))
    shapes = [] if is_recursive else [shape for node in nodes for shape in node.shapes]
    containers = [(shape, parts) for shape in shapes if (parts := _parts(shape, glossary))]
    objects = [shape for shape in shapes if isinstance(shape, Object)]
    is_open = any(shape.extras for shape in objects)
    notes = {
        note: bool(note),
        "as above": is_recursive,
        "no other keys": bool(objects) and not is_open,
        "other keys are allowed": is_open and (not lacks_type or any(shape.properties for shape in objects)),
    }
    if len(containers) == 1 and lacks_type:
        notes[f"if it is {'an array' if isinstance(containers[0][0], Array) else 'an object'}:"] = True
    remarks = markup.faint("".join(f" · {remark}" for remark, applies in notes.items() if applies))
    yield markup.row(label, values_phrase(nodes, glossary), remarks, indent=indent)
    has_forms = len(containers) > 1
    for number, (shape, parts) in enumerate(containers, 1):
        if has_forms:
            yield markup.row(markup.faint(f"form {number}"), shape_phrase(shape, glossary), indent=indent + 1)
        for inner in parts:
            yield from _outline(inner, glossary, (*outer, *nodes), indent + (2 if has_forms else 1))


def _parts(shape: Shape, glossary: Glossary) -> list[_Part]:
    """The items or members that are named or constrained."""
    named, others = [], []
    if isinstance(shape, Array):
        for at, items in enumerate(shape.prefix):
            named.append(_Part(markup.faint(f"item {at}"), [item.node for item in items]))
        others.append(_Part(markup.faint("later items" if named else "each item"), [item.node for item in shape.rest]))
    elif isinstance(shape, Object):
        for prop in shape.properties:
            named.append(_Part(markup.code(prop.name), [prop.node], "" if prop.required else "optional"))
        for extra in shape.extras:
            note = "" if extra.keys == String() else f"the key is {shape_phrase(extra.keys, glossary)}"
            others.append(_Part(markup.faint("other keys"), [extra.node], note))
    return named + [part for part in others if part.note or any(map(_constrains, part.nodes))]


def _constrains(node: Node) -> bool:
    return not is_untyped(node) or any(map(says_something, node.shapes))


def matcher_html(sequence: TokenSequence, allowed: list[int]) -> str:
    tokenizer, stop_tokens, tokens = sequence.space.vocabulary.tokenizer, sequence.space.stops, sequence.token_list()
    if sequence.error:
        status = markup.badge("failed", markup.RED)
    elif sequence.can_stop():
        status = markup.badge("finished" if sequence.is_finished() else "can stop", markup.GREEN)
    else:
        status = markup.badge("open", markup.BLUE)
    earlier, recent = tokens[:-_RECENT_TOKENS], tokens[-_RECENT_TOKENS:]
    stream = tokenizer.detokenizer(earlier)
    text = ("…" if earlier else "") + stream.step(recent) + stream.flush()
    shown = _representatives(allowed, tokenizer, stop_tokens)
    colours = [markup.GREEN if token in stop_tokens else markup.GREY for token in shown]
    chips = [markup.chip(_token_text(token, tokenizer), colour) for token, colour in zip(shown, colours, strict=True)]
    return markup.card(
        markup.heading("Matcher", status, f"after {counted(len(tokens), 'token')}"),
        markup.line(str(sequence.error)) if sequence.error else "",
        markup.block(text) if text else "",
        markup.section(f"Allows {counted(len(allowed), 'token')}", *_chips(chips, allowed)),
    )


def _representatives(allowed: list[int], tokenizer: Tokenizer, stop_tokens: frozenset[int]) -> list[int]:
    """Stop tokens first and whitespace last: a grammar that allows any allows hundreds of kinds of it."""

    def rank(token: int) -> int:
        piece = tokenizer.pieces[token] if token < tokenizer.vocab_size else b""
        return 0 if token in stop_tokens else 1 if piece.strip() and piece.isascii() else 2 if piece.strip() else 3

    return sorted(allowed, key=rank)[:_CHIPS]


def _token_text(token: int, tokenizer: Tokenizer) -> str:
    piece = tokenizer.pieces[token] if token < tokenizer.vocab_size else b""
    return markup.head(visible(piece.decode(errors="backslashreplace")).replace(" ", "␣"), 24) or f"id {token}"


def _chips(chips: Sequence[str], everything: Sized) -> list[str]:
    hidden = len(everything) - len(chips)
    return [markup.line(*chips, markup.faint(f"and {hidden:,} more") if hidden else "")]
