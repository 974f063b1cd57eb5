"""The classes of characters that a lexeme can tell apart."""

from string import ascii_lowercase, ascii_uppercase, digits, punctuation
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from structout.memos import shared
from structout.pattern.automaton import partition
from structout.pattern.charset import CharSet

LETTERS: Final = [
    CharSet.of(ascii_lowercase),
    CharSet.of(ascii_uppercase),
    CharSet.of_ranges([(0xC0, 0x167F), (0x1681, 0x1FFF), (0x3001, 0xD7FF)]),  # Most scripts, and no whitespace.
]
KINDS: Final = [*LETTERS, CharSet.of(digits), *[CharSet.of(char) for char in punctuation + " \t\n\r"]]
"""All characters, in so few sets that an integer has a bit for each. Most patterns treat the members of one alike."""
KINDS.extend([CharSet.of_ranges([span]) - CharSet.union(KINDS) for span in ((0, 0x7F), (0x80, 0x10FFFF))])
_FEW_CLASSES_OF_LETTER: Final = 2
_FEW_CLASSES: Final = 16


@final
@mypyc_attr(acyclic=True)
class Alphabet:
    """Numbers the classes that `sets` divide the characters into. A character that is in no set has the class -1."""

    def __init__(self, sets: frozenset[CharSet]) -> None:
        used = CharSet.union(sets)
        classes = [(example, members) for example, members in partition(sets) if example in used]
        self.examples = [ord(example) for example, _ in classes]
        flips = {0: -1}
        for number, (_, members) in enumerate(classes):
            for low, high in members.ranges():
                flips[low] = number
                flips.setdefault(high + 1, -1)
        starts = sorted(flips)
        self._starts = vec[i64](starts)
        self._classes = vec[i64]([flips[start] for start in starts])
        self.key = repr(sorted(flips.items()))
        """Equal for equal alphabets."""
        self._of_kinds: dict[int, tuple[int, ...]] = {}
        self._of_sets: dict[CharSet, int] = {}
        counts = [len(self.classes_of(kind)) for kind in range(len(LETTERS))]
        self.ignores_letters = max(counts) == 1
        """Whether it treats alike all members of each of `LETTERS`."""
        self.is_coarse = counts[0] <= _FEW_CLASSES_OF_LETTER and len(classes) <= _FEW_CLASSES
        """Whether most words of one length look alike in it."""
        self.beyond_ascii = vec[i64]([at for at, (_, members) in enumerate(classes) if members.bounds[-1] > 0x80])
        """The classes that have a character outside ASCII."""
        self.nbytes = 2800 + 30 * len(starts)
        self.latin = vec[i64]([0] * 256)
        """The classes of the first 256 characters."""
        for char in range(i64(256)):
            self.latin[char] = self._classes[self._range_of(char)]

    def class_of(self, char: i64) -> i64:
        return self.latin[char] if char < 256 else self._classes[self._range_of(char)]

    def is_one_class(self, first: i64, last: i64) -> bool:
        following = self._range_of(first) + 1
        return following == len(self._starts) or last < self._starts[following]

    def classes_among(self, chars: CharSet) -> list[int]:
        return sorted(self._met_among(chars) - {-1})

    def classes_of(self, kind: int) -> tuple[int, ...]:
        """Those among one of the `KINDS`, with -1 if it has characters of no class."""
        if kind not in self._of_kinds:
            self._of_kinds[kind] = tuple(sorted(self._met_among(KINDS[kind])))
        return self._of_kinds[kind]

    def classes_like(self, number: int, sets: tuple[CharSet, ...]) -> int:
        """As bits: the classes that none of `sets` tells from class `number`."""
        alike = (1 << len(self.examples)) - 1
        for members in sets:
            bits = self._of_sets.get(members)
            if bits is None:
                inside = [1 << at for at, example in enumerate(self.examples) if chr(example) in members]
                bits = self._of_sets[members] = sum(inside)
            alike &= bits if bits >> number & 1 else ~bits
        return alike

    def _met_among(self, chars: CharSet) -> set[int]:
        found: set[int] = set()
        for at in range(0, len(chars.bounds), 2):
            for index in range(self._range_of(chars.bounds[at]), self._range_of(chars.bounds[at + 1] - 1) + 1):
                found.add(self._classes[index])
        return found

    def _range_of(self, char: i64) -> i64:
        low: i64 = 0
        high: i64 = len(self._starts)
        while high - low > 1:
            middle = (low + high) >> 1
            if self._starts[middle] <= char:
                low = middle
            else:
                high = middle
        return low


@shared
def alphabet_of(sets: frozenset[CharSet]) -> Alphabet:
    return Alphabet(sets)
