import random
import re
from itertools import product

import pytest

from structout.errors import GrammarError
from structout.pattern.automaton import matches
from structout.pattern.backtracking import first_matches
from structout.pattern.dialects import PythonParser, without_assertions

TEXTS = ["".join(chars) for length in range(1, 5) for chars in product("ab\n", repeat=length)]
ATOMS = ["a", "b", "ab", "[ab]", ".", "[^a]", r"\n", ""]
ASSERTIONS = ["(?=a)", "(?!b)", "(?!ab)", "(?=a*b)", "(?<!a)", "(?<=b)", r"\b", "$", "^", r"(?!a\b)"]
COUNTS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0,2}?", "{2,}"]


def random_regex(rng, depth):
    kind = rng.random()
    if not depth or kind < 0.15:
        return rng.choice(ASSERTIONS if rng.random() < 0.15 else ATOMS)
    if kind < 0.45:
        return f"(?:{random_regex(rng, depth - 1)}){rng.choice(COUNTS)}"
    parts = [random_regex(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    return "".join(parts) if kind < 0.75 else f"(?:{'|'.join(parts)})"


def ends(readings, text, start):
    return {
        end
        for term, ahead, behind in readings
        for end in range(start + 1, len(text) + 1)
        if matches(term, text[start:end]) and matches(ahead, text[end:])
        if behind is None or behind.holds(text[:start][-1:])
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_terminal_ends_just_where_re_ends_it(seed):
    rng, checked = random.Random(seed), 0
    while checked < 60:
        pattern = random_regex(rng, 3)
        tree, theirs = PythonParser(pattern, 0).parse(), re.compile(pattern)
        if without_assertions(tree).nullable:
            continue
        try:
            readings = first_matches(tree)
        except GrammarError:  # Some assertions in repeats are refused.
            continue
        checked += 1
        for text, start in product(TEXTS, (0, 1)):
            found = theirs.match(text, start)
            assert ends(readings, text, start) == ({found.end()} if found else set()), (pattern, text, start)
