"""Expressions as one regex, for outlines-core.

The engine tries every token in every state when it compiles, and does not merge equal states. So this prints each part
once, counts only what is cheap to count, and gives up on a value that is free, recursive or past the budget: after
that value's opening bracket, anything goes. The core enforces what is left out.
"""

from structout.backends.printer import ANY_NUMBER, Marks, Printer
from structout.backends.regexes import escape, regex
from structout.backends.spelling import binding_lengths, in_quotes
from structout.errors import GrammarError
from structout.meter import TooLarge, at_most
from structout.pattern.automaton import edges, reachable
from structout.pattern.terms import Term
from structout.schema.form import Array, Node, Object, String
from structout.syntax.expr import Expr, Rule, walk

# Budgets in states, each of which costs a pass over the vocabulary.
_TEXT_STATES = 1000
_VALUE_STATES = 100
_JSON_STATES = 300
_FREE_CHAR_STATES = 25
_MAX_DEPTH = 8
# Once anything goes, the rest of the regex must be able to match nothing. This marks the places to say so.
_OR_END = "\0"
PRELUDE = "\1\1"
"""One token that comes before the text. It steps past the empty match, which the engine reports a byte late."""


class RegexPrinter(Printer):
    engine = "outlines"
    max_count = 1
    max_whitespace = 2

    def __init__(self) -> None:
        super().__init__()
        self._open: list[Node] = []
        self._states = 0
        self._cuts = 0
        """The places from which anything goes."""

    def print(self, root: Expr) -> str:
        root = self.widened(root)
        if any(isinstance(expr, Rule) for expr in walk(root)):
            raise GrammarError("outlines takes only regular languages, and this grammar is recursive")
        text = self.expression(root)
        # Without the anchor the engine stops at the first match, and so loses `ab` from `a|ab`. Without the empty
        # match it also builds a search for a match that starts anywhere, which can have exponentially many states.
        return f"(?x){escape(PRELUDE)}(?:{text.replace(_OR_END, '|$' if self._cuts else '')})$|"

    def define(self, body: str) -> str:
        return f"({body})"

    def refer(self, part: Expr | Node, marks: Marks | None = None) -> str:
        if not isinstance(part, Node):
            return f"({self.compound(part)})"
        assert marks is not None
        others = Node(tuple(shape for shape in part.shapes if not isinstance(shape, (Array, Object))))
        options = [self.value(others, marks)] if others.shapes else []
        is_free = part in self._open or len(self._open) == _MAX_DEPTH or _holds_itself(part)
        self._open.append(part)
        for kind, bracket in (Array, r"\["), (Object, r"\{"):
            if shapes := tuple(shape for shape in part.shapes if isinstance(shape, kind)):
                options.append((not is_free and self._containers(Node(shapes), marks)) or self._anything(bracket))
        self._open.pop()
        return f"({'|'.join(options)})"

    def _containers(self, node: Node, marks: Marks) -> str | None:
        """None if they cost too much."""
        states, cuts = self._states, self._cuts
        if states > _JSON_STATES:
            return None
        text = self.value(node, marks)
        # Beside a shape in which anything goes, each state of another shape would allow every token.
        if self._states > 2 * _JSON_STATES or (len(node.shapes) > 1 and self._cuts > cuts):
            self._states = states
            return None
        return text

    def word(self, term: Term) -> str:
        return self._leaf(regex(term), term.min_length)

    def text(self, term: Term) -> str:
        try:
            return self._leaf(regex(term), _states(term, _TEXT_STATES, quoted=False))
        except TooLarge:
            return self._anything()

    def term(self, term: Term) -> str:
        """A number. Other terms go to `text`."""
        if term is ANY_NUMBER:
            return self._leaf(regex(term), 1)
        # Digits are counted only where that keeps the grammar exact. In an array, whose commas are optional here,
        # there would be a state for each way to cut a run of them.
        if not self.exact or any(isinstance(shape, Array) for node in self._open for shape in node.shapes):
            raise TooLarge
        return self._leaf(regex(term), _states(term, _VALUE_STATES, quoted=False))

    def special(self, token: int) -> str:
        raise GrammarError("outlines cannot name a special token, and this grammar has one")

    def string(self, shape: String, is_lax: bool) -> str:
        self.exact &= binding_lengths(shape) == (0, None)
        states = _states(shape.term, _VALUE_STATES, quoted=True)
        return self._leaf(regex(in_quotes(String(shape.term), is_lax)), states)

    def object(self, shape: Object, marks: Marks) -> str:
        self.exact &= not shape.extras
        # Where any key may come, each state of the declared keys would also be a state of a free string.
        needed = max((index for index, member in enumerate(shape.properties, 1) if member.required), default=0)
        if shape.extras and shape.properties:
            if not (needed and shape.key_order == "schema"):
                return self._anything(r"\{")
            members = self.members(Object(shape.properties[:needed]), marks)
            return f"{marks.open_object} {members}({marks.close_object}|{marks.comma} {self._anything()})"
        return super().object(shape, marks)

    def listed(self, text: str, low: int, high: int | None, marks: Marks) -> str:
        if high == 1:
            return text
        self.exact = False
        return f"({text} {marks.comma}?)+"

    def either_or_both(self, left: str, right: str, comma: str) -> str:
        self.exact = False
        return f"({left})? {comma}? ({right})?"

    def _anything(self, opening: str = "") -> str:
        self.exact = False
        self._cuts += 1
        return self._leaf(f"{opening}(?s:.*)$", 1)

    def _leaf(self, text: str, states: int) -> str:
        self._states += states
        return f"({text}{_OR_END})"


def _holds_itself(node: Node) -> bool:
    """Whether the node is an item of its own arrays, as any JSON value is."""
    return any(item.node is node for shape in node.shapes if isinstance(shape, Array) for item in shape.rest)


def _states(term: Term, most: int, quoted: bool) -> int:
    """About how many states the engine makes of a term."""
    total = 0
    with at_most(500 * most):
        for state in reachable(term):
            is_ascii = all(members.bounds[-1] <= 0x80 for members, _ in edges(state))
            total += 1 if is_ascii else _FREE_CHAR_STATES if quoted else 8
            if total > most:
                raise TooLarge
    return total
