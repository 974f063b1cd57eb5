"""From the definitions of a Lark grammar to an expression."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from structout.errors import GrammarError
from structout.memos import shared
from structout.meter import current_meter, spend
from structout.pattern.charset import ALL_CHARS
from structout.pattern.lexing import Reading, greedy
from structout.pattern.plain import bounded_by
from structout.pattern.search import is_live
from structout.pattern.terms import ANYTHING, EMPTY, NOTHING, Term, Words, concat, either
from structout.pattern.tree import Neighbour
from structout.syntax.expr import Alternatives, Expr, Json, Lexed, Rule, Sequence, Terminal, loop
from structout.syntax.lark.parse import LarkParser, shipped
from structout.syntax.lark.rivals import TerminalStrings, set_readings
from structout.syntax.lark.terminals import Matches, NotOfLark, NotOfLlguidance, Terminals
from structout.syntax.lark.tree import Count, Definition, Extension, Group, Literal, Module, Name, Node, is_terminal
from structout.syntax.notation import Source
from structout.syntax.rules import drop_endless_rules, simplify
from structout.tokenizer import Tokenizer

_NOT_AT_THE_START = Neighbour(True, ALL_CHARS, False)
_Arguments = dict[str, Node]


def read_lark(text: str, read_json: Callable[[Any], Expr] | None = None, tokenizer: Tokenizer | None = None) -> Lexed:
    """The language of the rule `start`. `read_json` compiles the schema of a `%json {...}`.

    A grammar that the `lark` package can load means what it does there, and any other what it does to llguidance.
    """
    with current_meter():
        parser = LarkParser(text, read_json, tokenizer)
        module = parser.parse()
        for name in parser.uses:
            if name.text not in module.definitions:
                raise parser.error(f"{name.text[:80]!r} is used but not defined", name.offset)
        if "start" not in module.definitions:
            raise GrammarError("the grammar has no rule named 'start' to start from")
        try:
            if not module.is_llguidance:
                return _Lark(parser).grammar()
        except NotOfLark:
            pass
        return _Llguidance(parser).grammar()


def _definition(module: Module, name: Name) -> Definition:
    alias = module.aliases.get((name.module, name.text))
    if not name.module or (alias and not is_terminal(alias)):  # An imported rule may have been extended.
        found = module.definitions.get(alias or name.text)
    else:
        found = shipped(name.module).definitions.get(name.text)
    if found is None:
        raise GrammarError(f"an imported rule needs {name.text}, which comes from a custom lexer by %declare")
    return found


@shared
def _shipped_terminal(name: Name) -> Matches:
    """Most grammars import the same few, and one such as `NUMBER` takes longer to read than all of their rules."""
    return Terminals(Source(""), partial(_definition, Module()), False).in_lark(name)


class _Rules:
    """What both dialects do with rules and templates."""

    def __init__(self, parser: LarkParser, is_llguidance: bool) -> None:
        self.parser = parser
        self.module = parser.module
        self.find = partial(_definition, parser.module)
        self.terminals = Terminals(parser, self.find, is_llguidance)
        self._rules: dict[tuple[Definition, tuple[Node, ...]], Rule] = {}
        self._pending: list[tuple[Rule, Node, _Arguments]] = []

    def terminal(self, node: Node) -> Expr:
        raise NotImplementedError

    def start(self) -> Rule:
        root = Rule("start", self.expr(Name("start", "", 0), {}))
        for rule, body, arguments in self._pending:
            rule.body = self.expr(body, arguments)
        return root

    def expr(self, node: Node, arguments: _Arguments) -> Expr:
        spend(2)
        if isinstance(node, Name):
            node = self.bound(node, arguments) if arguments else node
            if isinstance(node, Name) and not is_terminal(node.text):
                return self.rule(self.find(node), node)
        if isinstance(node, Count):
            return loop(self.expr(node.body, arguments), node.low, node.high)
        if not isinstance(node, Group):
            return self.terminal(node)
        if node.operator == " ":
            return _in_a_row([self.expr(part, arguments) for part in node.parts])
        if node.operator == "|":
            return self.any_of(node.parts, arguments)
        raise self.parser.error(f"{node.operator} works only in a terminal, whose name is in upper case", node.offset)

    def any_of(self, options: list[Node], arguments: _Arguments) -> Expr:
        return _any_of([self.expr(option, arguments) for option in options])

    def bound(self, node: Node, arguments: _Arguments) -> Node:
        """With the arguments of a template in the place of its parameters."""
        if not isinstance(node, Name):
            return node
        spend(2)
        given = arguments.get(node.text, node)
        if not node.arguments:
            return given
        if not isinstance(given, Name):
            raise self.parser.error(f"{node.text[:80]!r} is used as a template, and is given none", node.offset)
        return replace(given, arguments=tuple([self.bound(argument, arguments) for argument in node.arguments]))

    def rule(self, definition: Definition, name: Name) -> Expr:
        if (wanted := len(definition.parameters)) != len(name.arguments):
            raise self.parser.error(
                f"{name.text[:80]!r} takes {wanted} arguments, not {len(name.arguments)}", name.offset
            )
        if name.arguments:
            self.parser.check_depth(_depth(name))
        if (rule := self._rules.get((definition, name.arguments))) is None:
            rule = self._rules[definition, name.arguments] = Rule(name.text)
            self._pending.append((rule, definition.body, dict(zip(definition.parameters, name.arguments, strict=True))))
        return rule


class _Lark(_Rules):
    """Lark's default parser tries each terminal that may come next by itself, with `re.match`."""

    def __init__(self, parser: LarkParser) -> None:
        super().__init__(parser, False)
        self._known: dict[Node, Expr] = {}
        self._ignored = [terminal for node in self.module.ignored if (terminal := self._read(node)).readings]
        self._gap = loop(_any_of(list(self._ignored)))

    def grammar(self) -> Lexed:
        drop_endless_rules(root := self.start())
        return Lexed("start", _in_a_row([self._gap, root.body]), tuple(self._ignored))

    def _read(self, node: Node) -> Terminal:
        if not isinstance(node, Name):
            return Terminal("", *self.terminals.in_lark(node))
        is_shipped = is_terminal(node.text) and (origin := self.find(node).name).module
        return Terminal(node.text, *(_shipped_terminal(origin) if is_shipped else self.terminals.in_lark(node)))

    def terminal(self, node: Node) -> Expr:
        if node not in self._known:
            terminal = self._read(node)
            self._known[node] = _in_a_row([terminal, self._gap]) if terminal.readings else NOTHING
        return self._known[node]

    def any_of(self, options: list[Node], arguments: _Arguments) -> Expr:
        """Strings that are options of each other are one terminal, so that a long list of words stays quick."""
        strings = list(filter(_is_string, options))
        if len(strings) < 2:
            return super().any_of(options, arguments)
        term = either(*[self.terminals.in_lark(string).widest for string in strings])
        others = [self.expr(option, arguments) for option in options if not _is_string(option)]
        return _any_of([_in_a_row([Terminal("", term, (Reading(term),)), self._gap]), *others])


class _Llguidance(_Rules):
    """Its lexer runs all terminals that may come next at once; see `rivals`."""

    def __init__(self, parser: LarkParser) -> None:
        super().__init__(parser, True)
        self._lexemes: dict[Terminal, TerminalStrings] = {}
        self._is_written_out: dict[Definition, bool] = {}
        ignored = [self._read(node)[0] for node in self.module.ignored]
        self._ignored = [self._lexemes.pop(terminal) for terminal in ignored if isinstance(terminal, Terminal)]
        behind = None if self.module.options.get("allow_initial_skip") else _NOT_AT_THE_START
        for terminal in ignored:
            if isinstance(terminal, Terminal):
                readings = terminal.readings or greedy(terminal.body if isinstance(terminal.body, Term) else NOTHING)
                terminal.readings = tuple(reading._replace(behind=reading.behind or behind) for reading in readings)
        self._gap = loop(_any_of(ignored), 0, 1 if self.module.options.get("ignore_once") else None)

    def grammar(self) -> Lexed:
        root = self.start()
        set_readings(root, self._gap, self._lexemes, self._ignored)
        for terminal in self._lexemes:
            terminal.body = terminal.body if terminal.readings else NOTHING
        drop_endless_rules(root)
        body = self.parser.ending_at_stop_tokens(simplify(root)) if self.parser.names_a_stop_token else root.body
        return Lexed("start", body)

    def rule(self, definition: Definition, name: Name) -> Expr:
        if definition.is_lexeme:
            return self._lexeme(definition)
        # A rule such as `nl: "\n"?` is written out wherever it is used, since its rivals differ from place to place.
        if definition not in self._is_written_out:
            self._is_written_out[definition] = not definition.parameters and _is_small_and_flat(definition.body)
        if self._is_written_out[definition] and not name.arguments:
            return self.expr(definition.body, {})
        return super().rule(definition, name)

    def terminal(self, node: Node) -> Expr:
        if isinstance(node, Extension) and not isinstance(node.expr, Term):
            return node.expr if isinstance(node.expr, Json) else _in_a_row([self._gap, node.expr])
        if isinstance(node, Name) and (definition := self.find(node)).is_lexeme:
            return self._lexeme(definition)
        return self._placed(*self._read(node))

    def _lexeme(self, definition: Definition) -> Expr:
        if isinstance(definition.body, Extension) and isinstance(definition.body.expr, Json):
            raise self.parser.error("%json takes no attribute that could cut it short", definition.name.offset)
        term = self.terminals.in_llguidance(definition.body, False)
        if definition.suffix is not None:
            term = concat(term, self.terminals.in_llguidance(definition.suffix, False))
        terminal = self._new(term, definition.is_lazy)
        if isinstance(terminal, Terminal) and definition.max_tokens is not None:
            terminal.body, terminal.max_tokens = ANYTHING, definition.max_tokens
        return self._placed(terminal, term.nullable)

    def _read(self, node: Node) -> tuple[Expr, bool]:
        """A new terminal, and whether it may be left out."""
        try:
            term = self.terminals.in_llguidance(node)
        except NotOfLlguidance:
            try:
                widest, readings = self.terminals.in_lark(node)
            except NotOfLark:
                term = self.terminals.in_llguidance(node, False)
            else:
                terminal = self._new(widest if readings else NOTHING, False)
                if isinstance(terminal, Terminal):
                    terminal.readings = readings
                return terminal, False
        return self._new(term, False), term.nullable

    def _new(self, term: Term, is_lazy: bool) -> Expr:
        term = bounded_by(term, ALL_CHARS, 0) if term.nullable else term
        if not (isinstance(term, Words) and term.texts) and not is_live(term):
            return NOTHING
        terminal = Terminal("", term)
        self._lexemes[terminal] = TerminalStrings(term, is_lazy)
        return terminal

    def _placed(self, terminal: Expr, is_optional: bool) -> Expr:
        return loop(_in_a_row([self._gap, terminal]), 0 if is_optional else 1, 1)


def _is_string(node: Node) -> bool:
    return isinstance(node, Literal) and not (node.is_regex or node.flags)


def _in_a_row(parts: list[Expr]) -> Expr:
    """A quicker `sequence`, for parts whose only terms are `EMPTY` and `NOTHING`."""
    kept = tuple([part for part in parts if part is not EMPTY])
    return NOTHING if NOTHING in kept else Sequence(kept) if kept[1:] else kept[0] if kept else EMPTY


def _any_of(options: list[Expr]) -> Expr:
    kept = tuple([option for option in options if option is not NOTHING])
    return Alternatives(kept) if kept[1:] else kept[0] if kept else NOTHING


def _depth(name: Name) -> int:
    spend()
    return 1 + max([_depth(argument) for argument in name.arguments if isinstance(argument, Name)], default=0)


def _is_small_and_flat(body: Node) -> bool:
    nodes = [body]
    for node in nodes:
        if len(nodes) > 8 or (isinstance(node, Name) and not is_terminal(node.text)):
            return False
        nodes += node.parts if isinstance(node, Group) else [node.body] if isinstance(node, Count) else []
    return True
