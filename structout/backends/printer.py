"""An expression as grammar text, in the syntax that all three engines share: `a b`, `a|b`, `(a)`, `a?` and `a{m,n}`.

JSON is lowered here, once. A subclass says how its engine writes the leaves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import ClassVar, NamedTuple

from structout.backends.regexes import quantifier
from structout.backends.spelling import in_quotes
from structout.errors import GrammarError
from structout.meter import TooLarge, spend
from structout.pattern.charset import CharSet
from structout.pattern.terms import ANYTHING, Term, both, chars, concat, literal, negate, repeat, words
from structout.schema.form import Array, Item, Keyword, Node, Object, Shape, String
from structout.schema.numbers import Number
from structout.syntax.expr import Alternatives, Expr, Json, Lexed, Loop, Rule, Sequence, Special, Tokens, walk
from structout.syntax.rules import without_lexer

_BLANK = chars(CharSet.of(" \t\r\n"))
ANY_NUMBER = repeat(chars(CharSet.of("0123456789+-.eE")), 1)


class Marks(NamedTuple):
    """JSON's punctuation, with the gaps that belong to each mark."""

    colon: str
    comma: str
    open_object: str
    close_object: str
    open_array: str
    close_array: str


class _Run(NamedTuple):
    """One or more members of an object, with commas between them; `required` if the object must have some."""

    text: str
    required: bool


class Printer(ABC):
    """Prints one grammar. Where it prints a wider language than it was given, it clears `exact`."""

    engine: ClassVar[str]
    max_count: ClassVar[int]
    """The most repetitions of a rule that the engine counts at a fair cost."""
    max_whitespace: ClassVar[int]
    """The same for the blanks in a gap."""
    max_branches: ClassVar[float] = inf

    def __init__(self) -> None:
        self.exact = True
        self._rules: list[tuple[str, str]] = []
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, Expr | Node, Marks | None]] = []

    # Each of these gives text that can stand in a sequence, or raises `TooLarge`.

    @abstractmethod
    def term(self, term: Term) -> str: ...

    @abstractmethod
    def string(self, shape: String, is_lax: bool) -> str:
        """A JSON string, as `in_quotes` has it."""

    @abstractmethod
    def special(self, token: int) -> str: ...

    def word(self, term: Term) -> str:
        """A term of a few short spellings: a mark, a keyword or a property's name."""
        return self.term(term)

    def widened(self, root: Expr) -> Expr:
        """No engine ends a terminal where Lark does, so it gets all that each might match."""
        kinds = set(map(type, walk(root)))
        if Tokens in kinds:
            raise GrammarError(f'{self.engine} is given no ranges of tokens, and this grammar has one; use "auto"')
        self.exact &= Lexed not in kinds
        return without_lexer(root) if Lexed in kinds else root

    def rules(self, root: Expr) -> tuple[str, list[tuple[str, str]]]:
        """The text of the root, and the name and body of each rule that it uses."""
        start = self.expression(root)
        # A list of what is left to do, since a chain of references may be longer than Python's stack.
        for name, part, marks in self._pending:
            if isinstance(part, Node):
                assert marks is not None
                self._rules.append((name, self.value(part, marks)))
            else:
                self._rules.append((name, self.compound(part)))
        return start, self._rules

    def define(self, body: str) -> str:
        """A short way to write `body`, which is needed more than once."""
        name = self._names.get(body)
        if name is None:
            name = self._names[body] = f"r{len(self._names)}"
            self._rules.append((name, body))
        return name

    def refer(self, part: Expr | Node, marks: Marks | None = None) -> str:
        name = self._names.get((part, marks))
        if name is None:
            name = self._names[part, marks] = f"r{len(self._names)}"
            self._pending.append((name, part, marks))
        return name

    def expression(self, expr: Expr) -> str:
        spend(2)
        match expr:
            case Json(node, max_whitespace):
                return self.node(node, self.marks(max_whitespace))
            case Special(token):
                return self.special(token)
            case Term():
                return self.text(expr)
        return self.refer(expr)

    def text(self, term: Term) -> str:
        return self._unless_too_large(lambda: self.term(term)) or self.term(ANYTHING)

    def _unless_too_large(self, write: Callable[[], str]) -> str | None:
        """After None, the caller prints something wider."""
        try:
            return write()
        except TooLarge:
            self.exact = False
            return None

    def _check_branches(self, count: int) -> None:
        if count > self.max_branches:
            raise GrammarError(f"{self.engine} would take too long over a choice of {count:,} ways; use llguidance")

    def marks(self, max_whitespace: int) -> Marks:
        is_counted = max_whitespace <= self.max_whitespace
        self.exact &= is_counted
        gap = repeat(_BLANK, 0, max_whitespace if is_counted else None)
        layouts = ("_:_", "_,_", "{_", "_}", "[_", "_]")
        return Marks(*(self.word(concat(*(gap if c == "_" else literal(c) for c in layout))) for layout in layouts))

    def compound(self, expr: Expr) -> str:
        match expr:
            case Sequence(parts):
                return " ".join(map(self.expression, parts))
            case Alternatives(options):
                self._check_branches(len(options))
                return "|".join(map(self.expression, options))
            case Loop(body, low, high):
                return self._repeated(self.expression(body), low, high)
            case Rule(_, body):
                return self.expression(body)
        raise TypeError(expr)

    def node(self, node: Node, marks: Marks) -> str:
        if len(node.shapes) == 1 and not isinstance(node.shapes[0], (Array, Object)):
            return self._shape(node.shapes[0], marks)
        return self.refer(node, marks)

    def value(self, node: Node, marks: Marks) -> str:
        self._check_branches(len(node.shapes))
        return "|".join([self._shape(shape, marks) for shape in node.shapes])

    def _shape(self, shape: Shape, marks: Marks) -> str:
        spend(3)
        if isinstance(shape, String):
            return self._string(lambda: self.string(shape, shape.term is ANYTHING))
        if isinstance(shape, Number):
            self.exact &= bool(shape.regular)
            return self._unless_too_large(lambda: self.term(shape.term)) or self.term(ANY_NUMBER)
        if isinstance(shape, Keyword):
            return self.word(literal(shape.text))
        return self.array(shape, marks) if isinstance(shape, Array) else self.object(shape, marks)

    def _string(self, write: Callable[[], str]) -> str:
        return self._unless_too_large(write) or self.string(String(), True)

    def _repeated(self, text: str, low: int, high: int | None) -> str:
        if high == 0:
            return ""
        if low > self.max_count:
            low, high, self.exact = 1, None, False
        elif high is not None and high > self.max_count:
            high, self.exact = None, False
        return f"({text}){quantifier(low, high)}"

    def listed(self, text: str, low: int, high: int | None, marks: Marks) -> str:
        """From `low` to `high` of `text`, and at least one."""
        return f"{text} {self._repeated(f'{marks.comma} {text}', max(low - 1, 0), high and high - 1)}"

    def _enclosed(self, opening: str, inside: str, closing: str, bracket: str, may_be_empty: bool) -> str:
        # An empty container has one gap, which the opening mark has taken.
        if not inside:
            return f"{opening} {self.word(literal(bracket))}"
        if may_be_empty:
            return f"{opening}({inside} {closing}|{self.word(literal(bracket))})"
        return f"{opening} {inside} {closing}"

    def array(self, shape: Array, marks: Marks) -> str:
        self.exact &= not shape.contains
        places = [self._place(items, marks) for items in shape.prefix[: shape.max_items]]
        room = None if shape.max_items is None else shape.max_items - len(places)
        if shape.rest and room != 0:
            places.append(self.listed(self._place(shape.rest, marks), shape.min_items - len(places), room, marks))
        inside = places.pop() if places else ""
        for index, place in reversed(list(enumerate(places, 1))):
            rest = f"{marks.comma} {inside}"
            inside = f"{place} {rest}" if index < shape.min_items else f"{place} {self.define(f'({rest})?')}"
        return self._enclosed(marks.open_array, inside, marks.close_array, "]", not shape.min_items)

    def _place(self, items: tuple[Item, ...], marks: Marks) -> str:
        options = [self.node(item.node, marks) for item in items]
        return options[0] if len(options) == 1 else self.define("|".join(options))

    def object(self, shape: Object, marks: Marks) -> str:
        may_be_empty = not shape.min_properties and not any(member.required for member in shape.properties)
        return self._enclosed(marks.open_object, self.members(shape, marks), marks.close_object, "}", may_be_empty)

    def members(self, shape: Object, marks: Marks) -> str:
        """The inside of an object that is not empty."""
        self._check_branches(sum(not (prop.required and shape.key_order == "schema") for prop in shape.properties))
        runs = [
            _Run(f"{self._name(prop.name)} {marks.colon} {self.node(prop.node, marks)}", prop.required)
            for prop in shape.properties
        ]
        spend(3 * len(runs))
        extras = "|".join(
            [
                f"{self._key(extra.keys, shape.reserved)} {marks.colon} {self.node(extra.node, marks)}"
                for extra in shape.extras
            ]
        )
        extra = extras and self.define(extras)
        needed = sum([run.required for run in runs])
        low, high = max(shape.min_properties, needed), shape.max_properties
        self.exact &= not shape.required_extras
        if high is not None and high <= needed:
            runs, extra = [run for run in runs if run.required], ""

        if high == 1 or (runs and len(runs) + bool(extra) > 1 and shape.key_order != "schema"):
            self.exact &= high == 1
            options = "|".join([run.text for run in runs] + [extra] * bool(extra))
            return options and self.listed(self.define(options), 1, 1 if high == 1 else None, marks)
        if needed == len(runs):  # only the extras vary in number
            fewest, most = low - needed, None if high is None else high - needed
        else:
            fewest, most = 0, None
            self.exact &= low <= max(needed, 1) and (high is None or (not extra and high >= len(runs)))
        if extra:
            runs.append(_Run(self.listed(extra, fewest, most, marks), fewest > 0))
        return self._in_order(runs, marks.comma).text if runs else ""

    def _in_order(self, runs: list[_Run], comma: str) -> _Run:
        """Halving keeps the text linear in size and its nesting shallow."""
        if len(runs) == 1:
            return runs[0]
        left, right = self._in_order(runs[: len(runs) // 2], comma), self._in_order(runs[len(runs) // 2 :], comma)
        if right.required:
            return _Run(
                f"{left.text} {comma} {right.text}" if left.required else f"({left.text} {comma})? {right.text}", True
            )
        if left.required:
            return _Run(f"{left.text}({comma} {right.text})?", True)
        return _Run(self.either_or_both(left.text, right.text, comma), False)

    def either_or_both(self, left: str, right: str, comma: str) -> str:
        right = self.define(right)
        return f"({left}({comma} {right})?|{right})"

    def _name(self, name: str) -> str:
        return self._string(lambda: self.word(in_quotes(String(literal(name)))))

    def _key(self, keys: String, reserved: tuple[str, ...]) -> str:
        undeclared = String(both(keys.term, negate(words(reserved))), keys.min_length, keys.max_length)
        return self._string(lambda: self.string(undeclared, False))
