"""Expressions in the place of `Framed` parts, for the engines and for samples."""

from functools import cache
from itertools import chain

from structout.meter import spend
from structout.pattern.parse import parse_whole
from structout.pattern.terms import ANY_CHAR, EMPTY, Term, both, literal, repeat
from structout.syntax.expr import (
    Alternatives,
    Expr,
    Framed,
    Json,
    Loop,
    Rule,
    Sequence,
    Special,
    alternatives,
    loop,
    sequence,
    walk,
)
from structout.syntax.parts import (
    TOKEN_CHARS,
    Counted,
    Items,
    KeyAgain,
    Members,
    OneOf,
    Part,
    Parts,
    Shared,
    Spaced,
    Switch,
)
from structout.tokenizer import Tokenizer


def for_an_engine(root: Expr, tokenizer: Tokenizer) -> Expr:
    """At least the texts of `root`. Engines know a token by its id only if it is special."""
    return _Lowering(tokenizer, is_typical=False).root(root)


def typical(root: Expr) -> Expr:
    """The usual texts of `root`: declared keys alone, in the schema's order. Counts and repeats are not looked at."""
    return _Lowering(None, is_typical=True).root(root)


class _Lowering:
    def __init__(self, tokenizer: Tokenizer | None, *, is_typical: bool) -> None:
        self._tokenizer = tokenizer
        self._is_typical = is_typical
        self._values: dict[OneOf, Expr | None] = {}

    def root(self, root: Expr) -> Expr:
        if not any(isinstance(expr, Framed) for expr in walk(root)):
            return root

        @cache
        def lower(expr: Expr) -> Expr:
            match expr:
                case Framed():
                    return self._row(expr.parts)
                case Special(token):
                    return self._token(token)
                case Sequence(parts):
                    return sequence(*map(lower, parts))
                case Alternatives(options):
                    return alternatives(*map(lower, options))
                case Loop(body, low, high):
                    return loop(lower(body), low, high)
            return expr

        return lower(root)

    def _token(self, token: int) -> Expr:
        if self._tokenizer is None or token in self._tokenizer.special_tokens:
            return Special(token)
        try:
            text = self._tokenizer.pieces[token].decode()
        except UnicodeDecodeError:
            return Special(token)
        return literal(text)

    def _row(self, parts: Parts) -> Expr:
        spend(1 + len(parts))
        return sequence(*map(self._part, parts))

    def _part(self, part: Part) -> Expr:
        match part:
            case Special(token):
                return self._token(token)
            case Term() | Json():
                return part
            case Counted(term, low, high):
                return both(term, repeat(ANY_CHAR, low, high))
            case Shared(parts):
                return self._row(parts)
            case Switch(keys, sequels):
                return alternatives(*(sequence(self._key(k), self._row(s)) for k, s in zip(keys, sequels, strict=True)))
            case OneOf():
                return self._one_of(part)
        match part:
            case Spaced(value, blanks):
                return Json(value.node, value.max_whitespace if " " in blanks or not self._is_typical else 0)
            case KeyAgain():
                return parse_whole("[^>]+")
            case Members():
                return self._members(part)
        return self._items(part)

    def _key(self, key: str) -> Expr:
        pieces: list[Expr] = []
        text = bytearray()
        for char in map(ord, key):
            if char < TOKEN_CHARS:
                text.append(char)
            else:
                pieces += [literal(text.decode()), self._token(char - TOKEN_CHARS)]
                text.clear()
        return sequence(*pieces, literal(text.decode()))

    def _one_of(self, part: OneOf) -> Expr:
        """Only a value that holds itself gets a rule."""
        if part in self._values:
            known = self._values[part] = self._values[part] or Rule("value")
            return known
        self._values[part] = None
        body = alternatives(*map(self._row, part.options))
        if isinstance(rule := self._values[part], Rule):
            rule.body = body
        known = self._values[part] = rule or body
        return known

    def _members(self, part: Members) -> Expr:
        lead, separator = self._row(part.lead), self._row(part.separator)
        spellings: dict[int, list[Expr]] = {place: [] for place in range(len(part.shape.properties))}
        for key, sequel, place in zip(part.declared.keys, part.declared.sequels, part.places, strict=True):
            spellings[place].append(sequence(lead, self._key(key), self._row(sequel)))
        members = [alternatives(*ways) for ways in spellings.values()]
        if self._is_typical:
            required = [prop.required for prop in part.shape.properties]
            first = required.index(True) if any(required) else 0
            row = [sequence(one, separator) for one in members[:first]] + members[first : first + 1]
            row += [sequence(separator, one) for one in members[first + 1 :]]
            counted = (loop(one, int(required[at] or at == first), 1) for at, one in enumerate(row))
            return sequence(*counted, self._row(part.close))
        members += [sequence(lead, self._row((*way.before, way.text, *way.after))) for way in chain(*part.undeclared)]
        return sequence(_listed(members, separator), self._row(part.close))

    def _items(self, part: Items) -> Expr:
        values, separator = [self._row(parts) for parts in part.values.values()], self._row(part.separator)
        return sequence(_listed(values, separator), self._row(part.close))


def _listed(options: list[Expr], separator: Expr) -> Expr:
    if not options:
        return EMPTY
    one = alternatives(*options)
    return loop(one) if separator is EMPTY else loop(sequence(one, loop(sequence(separator, one))), 0, 1)
