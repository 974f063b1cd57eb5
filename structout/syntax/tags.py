"""xgrammar's structural tags as an expression."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from structout.errors import GrammarError, LimitError
from structout.meter import current_meter, spend
from structout.pattern.automaton import is_live
from structout.pattern.parse import parse_whole
from structout.pattern.terms import (
    ANY_CHAR,
    ANYTHING,
    EMPTY,
    NOTHING,
    Term,
    both,
    concat,
    literal,
    negate,
    repeat,
    words,
)
from structout.specs import JsonSchema, StructuralTag
from structout.syntax.expr import Expr, alternatives, loop, sequence
from structout.syntax.gbnf import read_gbnf
from structout.syntax.lark import read_lark
from structout.syntax.markers import Markers, special_names_in, text_without
from structout.syntax.rules import any_of
from structout.syntax.schemas import SchemaReader
from structout.syntax.tag_fields import Field, layout_of
from structout.tokenizer import Tokenizer

_BOUNDS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}


def read_tag(spec: StructuralTag, tokenizer: Tokenizer, schemas: SchemaReader) -> Expr:
    return _TagReader(spec, tokenizer, schemas).read()


class _Tag(NamedTuple):
    begin: str
    rest: Expr
    field: Field


class _TagReader:
    """A special token is known by its name throughout, so that the formats over tokens and over text are read alike.

    `ends` are the strings that close the innermost tag. They end any free text inside it.
    """

    def __init__(self, spec: StructuralTag, tokenizer: Tokenizer, schemas: SchemaReader) -> None:
        self._spec = spec
        self._schemas = schemas
        self._root = Field(spec.tag)
        self._levels_left = current_meter().limits.depth
        self._markers = Markers(special_names_in(layout_of(self._root.value), tokenizer), tokenizer)

    def read(self) -> Expr:
        root = self._root
        if root.get("type", "structural_tag").of(str) != "structural_tag":
            return self._format(root, ())
        if "structures" in root.value:
            tags = [self._legacy_tag(field) for field in root.get("structures").items(at_least_one=True)]
            expr = self._dispatch(self._by_trigger(tags, self._strings(root.get("triggers"))), (), again=True)
        else:
            expr = self._format(root.get("format"), ())
        root.finish()
        return expr

    def _format(self, node: Field, ends: tuple[str, ...]) -> Expr:
        spend(10)
        if self._levels_left == 0:
            raise LimitError(f"the tag is nested more than {current_meter().limits.depth} deep", "depth")
        self._levels_left -= 1
        expr = self._by_type(node, ends)
        self._levels_left += 1
        node.finish()
        return expr

    def _by_type(self, node: Field, ends: tuple[str, ...]) -> Expr:
        match kind := (node.get("type", "tag") if "begin" in node.of(dict) else node.get("type")).of(str):
            case "const_string":
                return self._markers.literal(node.get("value").text())
            case "token":
                return self._markers.literal(self._token(node.get("token")))
            case "json_schema":
                return self._json(node)
            case "regex":
                return self._regex(node.get("pattern"))
            case "grammar":
                return self._grammar(node)
            case "any_text" | "any_tokens":
                return self._any_text(node, kind, ends)
            case "sequence" | "or":
                parts = [self._format(part, ends) for part in node.get("elements").items(at_least_one=True)]
                return sequence(*parts) if kind == "sequence" else alternatives(*parts)
            case "optional" | "star" | "plus":
                return loop(self._format(node.get("content"), ends), *_BOUNDS[kind])
            case "repeat":
                low = node.get("min").count()
                high = None if node.get("max").of(int) == -1 else node.get("max").count(low)
                return loop(self._format(node.get("content"), ends), low, high)
            case "tag":
                return self._whole([self._tag(node)])
            case "tags_with_separator":
                return self._separated(node)
            case "triggered_tags":
                return self._triggered(node, self._strings(node.get("triggers")), self._excludes(node), ends)
            case "token_triggered_tags":
                triggers = [self._token(token) for token in node.get("trigger_tokens").items(at_least_one=True)]
                return self._triggered(node, triggers, self._excluded_tokens(node), ends)
            case "dispatch" | "token_dispatch":
                return self._rules(node, kind, ends)
            case "exclude_token":
                raise node.error("one token of any text cannot be enforced; use a regex, which counts characters")
            case "qwen_xml_parameter":
                raise node.error("only JSON can be enforced against a schema, and this is XML")
        raise node.get("type").error(f'there is no format of type "{kind}"')

    def _json(self, node: Field) -> Expr:
        if (style := node.get("style", "json")).of(str) != "json":
            raise style.error(f'only the style "json" can be enforced against a schema, not "{style.value}"')
        if (excludes := node.get("excludes", [])).of(list):
            raise excludes.error('text cannot be excluded from a whole JSON value; use "not" and "pattern" in it')
        any_order = node.get("any_order", False).of(bool)
        whitespace = node.get("max_whitespace_cnt", self._spec.max_whitespace).count()
        return self._schema(node.get("json_schema"), any_order, whitespace)

    def _schema(self, field: Field, any_order: bool, max_whitespace: int) -> Expr:
        with _inside(field):
            schema = JsonSchema(
                field.value,
                key_order="any" if any_order else "schema",
                strict=self._spec.strict,
                closed=self._spec.closed,
                max_whitespace=max_whitespace,
            )
        return self._schemas.read(schema, at=field.at)

    def _regex(self, field: Field) -> Expr:
        pattern = field.text()
        with _inside(field):
            if not is_live(term := parse_whole(pattern)):
                raise GrammarError("no text matches the regex")
        return term

    def _grammar(self, node: Field) -> Expr:
        text = node.get("grammar").text()
        if (syntax := node.get("syntax", "ebnf")).of(str) not in ("ebnf", "lark"):
            raise syntax.error('expected "ebnf" or "lark"')
        with _inside(node.get("grammar")):
            if syntax.value == "ebnf":
                return read_gbnf(text)
            return read_lark(text, lambda schema: self._schema(Field(schema), False, self._spec.max_whitespace))

    def _any_text(self, node: Field, kind: str, ends: tuple[str, ...]) -> Expr:
        if (budget := node.get("max_tokens", None)).value is not None:
            raise budget.error("a count of tokens inside the output cannot be enforced; use any_text with max_chars")
        if kind == "any_tokens":
            return self._free_text(self._excluded_tokens(node))
        text = self._free_text([*self._excludes(node), *ends])
        length = node.get("max_chars", None)
        return text if length.value is None else both(text, repeat(ANY_CHAR, 0, length.count()))

    def _tag(self, node: Field) -> _Tag:
        if node.get("type", "tag").value != "tag":
            raise node.get("type").error('expected "tag"')
        begin, end = self._marker(node.get("begin")), node.get("end")
        ends = [self._marker(field) for field in (end.items(at_least_one=True) if type(end.value) is list else [end])]
        content = self._format(node.get("content"), tuple(filter(None, ends)))
        node.finish()
        return _Tag(begin, sequence(content, alternatives(*map(self._markers.literal, ends))), node)

    def _legacy_tag(self, node: Field) -> _Tag:
        content = self._schema(node.get("schema"), False, self._spec.max_whitespace)
        tag = _Tag(node.get("begin").text(), sequence(content, self._markers.literal(node.get("end").text())), node)
        node.finish()
        return tag

    def _tags(self, node: Field) -> list[_Tag]:
        return [self._tag(field) for field in node.get("tags").items(at_least_one=True)]

    def _whole(self, tags: list[_Tag]) -> Expr:
        return alternatives(*(sequence(self._markers.literal(tag.begin), tag.rest) for tag in tags))

    def _separated(self, node: Field) -> Expr:
        tags = self._whole(self._tags(node))
        separator = self._markers.literal(node.get("separator").text())
        others = EMPTY if node.get("stop_after_first", False).of(bool) else loop(sequence(separator, tags))
        return loop(sequence(tags, others), int(node.get("at_least_one", False).of(bool)), 1)

    def _triggered(self, node: Field, triggers: list[str], excludes: list[str], ends: tuple[str, ...]) -> Expr:
        tags = self._tags(node)
        again = not node.get("stop_after_first", False).of(bool)
        mixed = self._dispatch(self._by_trigger(tags, triggers), [*excludes, *ends], again=again)
        if node.get("at_least_one", False).of(bool):
            return sequence(self._whole(tags), mixed if again else EMPTY)
        return mixed

    def _by_trigger(self, tags: list[_Tag], triggers: list[str]) -> list[tuple[str, Expr]]:
        """Each tag's trigger, and what follows that."""
        rules = []
        for tag in tags:
            spend(len(triggers))
            if len(found := {trigger for trigger in triggers if tag.begin.startswith(trigger)}) != 1:
                raise tag.field.get("begin").error(f"a tag must begin with exactly one trigger, not {len(found)}")
            trigger = found.pop()
            # A trigger such as "<|" may stop inside the name of a special token, which cannot be cut.
            if len(pieces := self._markers.split(tag.begin)) > 1 and len(pieces[0]) < len(trigger):
                trigger = pieces[0] + pieces[1]
            rules.append((trigger, sequence(self._markers.literal(tag.begin[len(trigger) :]), tag.rest)))
        # As text, a trigger that no tag follows leads nowhere.
        return rules + [(trigger, NOTHING) for trigger in triggers]

    def _rules(self, node: Field, kind: str, ends: tuple[str, ...]) -> Expr:
        rules = []
        for rule in node.get("rules").items(at_least_one=True):
            if len(pair := rule.items()) != 2:
                raise rule.error("expected a pair of a trigger and a format")
            trigger = pair[0].text(may_be_empty=False) if kind == "dispatch" else self._token(pair[0])
            rules.append((trigger, self._format(pair[1], ends)))
        excludes = self._excludes(node) if kind == "dispatch" else self._excluded_tokens(node)
        return self._dispatch(rules, excludes, again=node.get("loop", True).of(bool))

    def _dispatch(self, rules: list[tuple[str, Expr]], excludes: Iterable[str], *, again: bool) -> Expr:
        """Free text in which each trigger is followed by what its rule says."""
        sequels = defaultdict(list)
        for trigger, sequel in rules:
            sequels[trigger].append(sequel)
        text = self._free_text([*sequels, *excludes])
        branches = []
        for trigger, options in sequels.items():
            if (sequel := any_of(options)) is not NOTHING:
                head, *others = self._markers.split(trigger)
                if is_live(lead := both(text, _ending(head)) if others else self._up_to(trigger, sequels, excludes)):
                    branches.append(sequence(lead, self._markers.literal("".join(others)), sequel))
        return sequence(loop(alternatives(*branches)), text) if again else alternatives(text, *branches)

    def _up_to(self, trigger: str, triggers: Iterable[str], excludes: Iterable[str]) -> Term:
        """Free text and the trigger that ends it: one term, so that a greedy lexer need not guess where they meet."""
        earlier = concat(self._forbidden([*triggers, *excludes]), ANY_CHAR)
        rivals = [other for other in triggers if other.endswith(trigger) and other != trigger]
        return both(_ending(trigger), text_without(earlier), negate(concat(ANYTHING, words([*rivals, *excludes]))))

    def _free_text(self, excludes: Iterable[str]) -> Term:
        return text_without(self._forbidden(excludes))

    def _forbidden(self, excludes: Iterable[str]) -> Term:
        texts = [*excludes, *self._markers.tokens]
        spend(len(texts))
        return words(texts)

    def _strings(self, field: Field) -> list[str]:
        return [item.text(may_be_empty=False) for item in field.items()]

    def _excludes(self, node: Field) -> list[str]:
        return self._strings(node.get("excludes", []))

    def _excluded_tokens(self, node: Field) -> list[str]:
        return [self._token(token) for token in node.get("exclude_tokens", []).items()]

    def _marker(self, field: Field) -> str:
        if type(field.of(str, dict)) is str:
            return field.text()
        if field.get("type", "token").value != "token":
            raise field.get("type").error('expected "token"')
        name = self._token(field.get("token"))
        field.finish()
        return name

    def _token(self, field: Field) -> str:
        given = field.of(int, str)
        spend(len(self._markers.tokens))
        for name, token in self._markers.tokens.items():
            if given in (name, token):
                return name
        raise field.error(
            f"{given!r} is not a special token of this vocabulary, and other tokens could spell its text; "
            "write it as a string, in the format over text"
        )


def _ending(text: str) -> Term:
    return concat(ANYTHING, literal(text))


@contextmanager
def _inside(field: Field) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise GrammarError(error.reason, field.at + (error.pointer or "")) from None
