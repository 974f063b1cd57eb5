"""Leaves out of a spec what a vocabulary has no tokens for.

Most vocabularies have a token for each byte. T5's has none with a `^`, so under `Choice(["x^2", "linear"])` a model
that had written `x` could not go on. Such an option is dropped before the first mask, with a warning.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from structout.errors import GrammarError
from structout.meter import spend
from structout.pattern import terms
from structout.pattern.automaton import all_sets, partition
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.search import is_live
from structout.pattern.terms import NOTHING, Chars, Concat, Either, Repeat, Term, Words
from structout.schema.form import Array, Keyword, Node, Object, Shape, String
from structout.syntax.expr import Expr, Json, Lexed, Rule, Terminal, walk
from structout.syntax.rules import drop_endless_rules, substitute
from structout.tokenizer import Tokenizer
from structout.tools.formats.styles import Style
from structout.tools.grammar.spellable import Place, Spellable

_ASCII = CharSet.of_ranges([(0, 0x7F)])
_PRINTABLE = CharSet.of_ranges([(0x20, 0x7E)])
_ONLY_ESCAPED = CharSet.of_ranges([(0, 0x1F)]) | CharSet.of('"\\')
_MOST_NAMED = 5
_writable: WeakKeyDictionary[Tokenizer, CharSet] = WeakKeyDictionary()


def writable_chars(tokenizer: Tokenizer) -> CharSet:
    """The characters that some token has. Where tokens hold parts of characters, that may be any outside ASCII."""
    if tokenizer not in _writable:
        pieces = [piece for token, piece in enumerate(tokenizer.pieces) if token not in tokenizer.special_tokens]
        if len({piece for piece in pieces if len(piece) == 1}) == 256:
            members = ALL_CHARS
        else:
            found = set().union(*(piece.decode(errors="surrogateescape") for piece in pieces))
            has_parts = any("\udc80" <= char <= "\udcff" for char in found)
            members = CharSet.of("".join(found)) | (~_ASCII if has_parts else CharSet())
        _writable[tokenizer] = members
    return _writable[tokenizer]


class Writable:
    """Narrows one spec to `members`. A part that loses nothing stays as it is, and so shares its masks with others."""

    def __init__(self, members: CharSet) -> None:
        self.members = members
        self.lost: dict[str, None] = {}
        """What has been left out, in words."""
        self._terms: dict[tuple[Term, CharSet], Term] = {}

    def warnings(self) -> list[str]:
        return [f"the vocabulary cannot spell {self._names()}, so the grammar leaves that out"] if self.lost else []

    def _names(self) -> str:
        names = list(self.lost)
        return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")

    def _no_text(self) -> GrammarError:
        return GrammarError(f"the vocabulary can spell no text of the spec: it has no tokens for {self._names()}")

    def has(self, text: str, members: CharSet | None = None) -> bool:
        """Whether it can be written. If not, it is noted as lost."""
        spend(1 + len(text) // 16)
        if all(char in (members or self.members) for char in set(text)):
            return True
        self.lost[repr(text[:40])] = None
        return False

    def term(self, term: Term, members: CharSet) -> Term:
        """Less each branch that needs a character outside `members`. A set that has any of them stays whole."""
        if (term, members) not in self._terms:
            spend(2)
            self._terms[term, members] = self._narrowed(term, members)
        return self._terms[term, members]

    def _narrowed(self, term: Term, members: CharSet) -> Term:
        match term:
            case Chars():
                is_kept = not term.members.isdisjoint(members) or self.has(term.members.plainest(), members)
                return term if is_kept else NOTHING
            case Words(texts):
                return terms.words([text for text in texts if self.has(text, members)])
            case Concat(parts):
                return terms.concat(*[self.term(part, members) for part in parts])
            case Either(options):
                return terms.either(*[self.term(option, members) for option in options])
            case Repeat(body, low, high):
                return terms.repeat(self.term(body, members), low, high)
        unwritable = [char for char, alike in partition(frozenset(all_sets(term))) if alike.isdisjoint(members)]
        if not unwritable:
            return term
        if is_live(narrowed := terms.both(term, terms.repeat(terms.chars(members)))):
            return narrowed
        self.lost |= dict.fromkeys(map(repr, unwritable))
        return NOTHING

    def value(self, value: Json) -> Json:
        values = _Values(self)
        node = values.value(value.node)
        if node is None:
            raise self._no_text()
        return replace(value, node=node) if values.has_changed else value

    def grammar(self, root: Expr) -> Expr:
        """Its rules are changed in place. Its JSON values must have been narrowed already."""
        exprs = list(walk(top := Rule("root", root)))
        texts = [expr for expr in exprs if isinstance(expr, Term)]
        narrowed: dict[Expr, Expr] = {text: new for text in texts if (new := self.term(text, self.members)) != text}
        if not narrowed:
            return root
        for rule in exprs:
            if isinstance(rule, Terminal):
                readings = [one._replace(term=self.term(one.term, self.members)) for one in rule.readings]
                rule.readings = tuple([reading for reading in readings if reading.term is not NOTHING])
                rule.body = rule.body if rule.readings else NOTHING
            elif isinstance(rule, Rule):
                rule.body = substitute(rule.body, narrowed)
        try:
            drop_endless_rules(top)
        except GrammarError:
            raise self._no_text() from None
        if isinstance(root, Lexed):
            root.ignored = tuple([terminal for terminal in root.ignored if terminal.readings])
        return top.body


class _Values(Spellable):
    """JSON in a vocabulary's characters. Inside a string, an escape may stand for one that the vocabulary lacks."""

    def __init__(self, writable: Writable) -> None:
        super().__init__(NOTHING, for_server=False)
        self.has_changed = False
        self._writable = writable
        members = writable.members
        self._in_strings = members - _ONLY_ESCAPED
        if "\\" in members:
            self._in_strings |= CharSet.of("".join(c for c in '"\\\b\f\n\r\t' if json.dumps(c)[2] in members))
        if not CharSet.of("\\u0123456789abcdef") - members:
            self._in_strings |= ~_PRINTABLE

    def _has(self, text: str, members: CharSet | None = None) -> bool:
        is_writable = self._writable.has(text, members)
        self.has_changed |= not is_writable
        return is_writable

    def _shapes(self, node: Node, place: Place) -> Iterator[Shape | None]:
        for shape in node.shapes:
            if isinstance(shape, String):
                yield self._keys(shape, None)
            elif isinstance(shape, Keyword):
                yield shape if self._has(shape.text) else None
            elif isinstance(shape, Array):
                yield self._array(shape, place) if self._has("[]") else None
            elif isinstance(shape, Object):
                names = [prop.name for prop in shape.properties if not self._has(prop.name, self._in_strings)]
                yield self._object(shape, place, tuple(names)) if self._has("{}") else None
            else:
                constant = shape.as_constant()
                yield shape if constant is None or self._has(constant[0]) else None

    def _keys(self, keys: String, style: Style | None) -> String | None:
        term = self._writable.term(keys.term, self._in_strings)
        self.has_changed |= term != keys.term
        return replace(keys, term=term) if self._has('"') and is_live(term, keys.min_length, keys.max_length) else None
