"""Readable strings of a term."""

from collections.abc import Iterator
from itertools import chain, islice
from random import Random
from string import ascii_lowercase, ascii_uppercase, digits

import xxhash

from structout.core.positions.closings import LONGEST_CLOSING
from structout.errors import LimitError
from structout.inspection import phrasebook
from structout.inspection.glossary import Glossary
from structout.memos import shared
from structout.meter import spend
from structout.pattern.automaton import edges, matches, per_term
from structout.pattern.charset import CharSet
from structout.pattern.search import is_live, shortest
from structout.pattern.terms import ANYTHING, Both, Chars, Concat, Either, Not, Repeat, Term, Words
from structout.schema.form import String

_ATTEMPTS = 12
_LONGEST_WALK = 64
_LOWER, _UPPER, _DIGITS, _BLANKS = map(CharSet.of, (ascii_lowercase, ascii_uppercase, digits, " \t\r\n"))
_ASCII = CharSet.of_ranges([(0x20, 0x7E)])
_CONTROLS = CharSet.of_ranges([(0, 0x1F)])


def too_long() -> LimitError:
    return LimitError(f"a sample would be longer than {LONGEST_CLOSING:,} characters", "work")


class StringSampler:
    """It proposes strings from the structure of a term, and lets the term judge them."""

    def __init__(self, rng: Random, glossary: Glossary) -> None:
        self._rng = rng
        self._glossary = glossary
        self._digests: dict[Term, bytes] = {}
        self._rounds = 0
        """How many more loops of this attempt may run more often than they must."""

    def string(self, shape: String, key: str = "") -> str:
        """The content of a JSON string, which is the value of `key`."""
        return self._first_allowed(shape, self._proposals(shape, key))

    def text(self, term: Term, before: str) -> str:
        """Text that goes on from `before`."""
        sentence = [self._rng.choice(phrasebook.SENTENCES)] if isinstance(term, Repeat) else []
        attempts = (self._attempt(term, before) for _ in range(_ATTEMPTS))
        return self._first_allowed(String(term), chain(sentence, attempts))

    def _first_allowed(self, shape: String, proposals: Iterator[str]) -> str:
        term, low, high = shape.term, shape.min_length, shape.max_length
        if max(low, term.min_length) > LONGEST_CLOSING:
            raise too_long()
        for text in proposals:
            if low <= len(text) and (high is None or len(text) <= high) and matches(term, text):
                return text
        return self._walk(term, low, high)

    def _proposals(self, shape: String, key: str) -> Iterator[str]:
        rng, term = self._rng, shape.term
        if not isinstance(term, Words):
            for name in self._glossary.formats(term):
                yield from (phrasebook.FORMATS.get(name, phrasebook.word)(rng) for _ in range(3))
            yield phrasebook.string_for(key)(rng)
            yield self._prose(shape.min_length, shape.max_length, " ")
            yield from (phrasebook.FORMATS[name](rng) for name in ("date", "date-time", "email", "uuid", "uri"))
        for _ in range(_ATTEMPTS):
            yield (text := self._attempt(term, ""))
            if (short := shape.min_length - len(text)) > 0:
                yield text + self._prose(short, short, "")

    def _attempt(self, term: Term, before: str) -> str:
        self._rounds = 12
        return self._propose(term, before)

    def _propose(self, term: Term, before: str) -> str:
        """A string of the term if that is plain, and a guess otherwise."""
        spend()
        rng = self._rng
        match term:
            case Words(texts):
                return rng.choice(texts)
            case Chars(members):
                return rng.choice(_plainest(members))
            case Concat(parts):
                text = ""
                for part in parts:
                    # `ANYTHING` is what an unanchored pattern leaves open around its match.
                    text += "" if part is ANYTHING else self._propose(part, text[-1:] or before)
                return text
            case Either(options):
                ordered = sorted(options, key=lambda option: (option.min_length, self._digest(option)))
                usable = [option for option in ordered if _is_plain_text(option)] or ordered
                usable = [option for option in usable if option.min_length <= 4 * usable[0].min_length + 200]
                return self._propose(rng.choice(usable), before)
            case Repeat(Chars(members), low, high):
                return self._run(members, low, high, before)
            case Repeat(body, low, high):
                self._rounds -= 1
                count = low + (rng.choice((0, 1, 1, 2)) if self._rounds > 0 and _is_plain_text(body) else 0)
                text = ""
                for _ in range(count if high is None else min(count, high)):
                    text += self._propose(body, text[-1:] or before)
                return text
            case Both(parts):
                return self._propose(rng.choice(sorted(parts, key=self._digest)), before)
        return rng.choice(phrasebook.SENTENCES)

    def _run(self, members: CharSet, low: int, high: int | None, before: str) -> str:
        """From `low` to `high` characters of a set."""
        rng = self._rng
        if not (members & _ASCII) - _BLANKS and members & _BLANKS:  # whitespace, which reads best after , and :
            return _plainest(members)[0] * max(low, before in (",", ":"))
        if low != high and not (_LOWER - members and _UPPER - members):  # It has a whole alphabet.
            text = self._prose(low, high, " " if " " in members else "")
            return text.upper() if _LOWER - members else text.lower() if _UPPER - members else text
        count = low + rng.randint(0 if low else 1, 2) if members & _ASCII or low else 0
        return "".join(rng.choices(_plainest(members), k=count if high is None else min(count, high)))

    def _prose(self, low: int, high: int | None, space: str) -> str:
        fitting = [word for word in phrasebook.WORDS if low <= len(word) and (high is None or len(word) <= high)]
        text = self._rng.choice(fitting or phrasebook.WORDS)
        while len(text) < low:
            text += space + phrasebook.word(self._rng)
        text = text[:high]
        return text[:-1] + "s" if text.endswith(" ") else text

    def _walk(self, term: Term, low: int, high: int | None) -> str:
        """By the term's derivatives, which cannot go wrong."""
        text = ""
        while len(text) < min(max(low, 6), _LONGEST_WALK) and len(text) != high:
            lengths = (low - len(text) - 1, None if high is None else high - len(text) - 1)
            ways = list(islice(((first, rest) for first, rest in edges(term) if is_live(rest, *lengths)), 4))
            if not (ways := [way for way in ways if way[0] & (_LOWER | _UPPER | _DIGITS)]):
                break
            members, term = self._rng.choice(ways)
            text += self._rng.choice(_plainest(members))
        return text + (shortest(term, max(low - len(text), 0), None if high is None else high - len(text)) or "")

    def _digest(self, term: Term) -> bytes:
        """An order that every process agrees on; terms keep their parts in the order in which they were made."""
        if term not in self._digests:
            content: object
            match term:
                case Concat(parts):
                    content = list(map(self._digest, parts))
                case Either(parts) | Both(parts):
                    content = sorted(map(self._digest, parts))
                case Repeat(body, low, high):
                    content = (self._digest(body), low, high)
                case Not(body):
                    content = self._digest(body)
                case Words(content) | Chars(content):
                    pass
                case _:
                    content = shortest(term)
            self._digests[term] = xxhash.xxh3_64_digest(ascii((type(term).__name__, content)).encode())
        return self._digests[term]


@shared
def _plainest(members: CharSet) -> str:
    """The members that are easiest to read."""
    if " " in members and not (members & _ASCII) - _BLANKS:
        return " "
    if not _LOWER - members:
        return ascii_lowercase
    letters = members & _LOWER or members & _UPPER
    pool = letters | members & _DIGITS or members & _ASCII or members - _CONTROLS or members
    return "".join(filter(str.isprintable, islice(pool, 64))) or next(iter(pool))


@per_term
def _is_plain_text(term: Term) -> bool:
    """Whether the term can start with something other than an escape or an odd character."""
    return any(members & _ASCII not in (CharSet(), CharSet.of("\\")) for members, _ in edges(term))
