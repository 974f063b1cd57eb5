"""Random regexes mean what Python's `re` says that they mean."""

import random
import re
from itertools import product

import pytest

from structout.errors import GrammarError
from structout.pattern.automaton import matches
from structout.pattern.dialects import parse_python
from structout.pattern.parse import parse_search, parse_whole

ATOMS = ["a", "b", "-", "ab", ".", "[ab]", "[^a]", r"\w", r"\W", "A", r"\n", ""]
ANCHORS = ["^", r"\Z", r"\A", r"\b", r"(?m:^)", r"(?m:$)"]
BEHIND = ["(?<=a)", "(?<!-)", "(?<![ab])", "(?<=ab)", "(?<!a-)", "(?<=^)"]
COUNTS = ["*", "+", "?", "*?", "{2}", "{2,}", "{0,2}", "{1,5}", "{0,40}", "{3,6}"]
TEXTS = ["".join(chars) for length in range(5) for chars in product("ab-", repeat=length)]


def random_regex(rng, depth, leaves, lookahead):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves if rng.random() < 0.5 else ATOMS)
    parts = [random_regex(rng, depth - 1, leaves, lookahead) for _ in range(rng.randint(2, 3))]
    forms = ["".join(parts), "".join(parts), f"(?:{'|'.join(parts)})", f"(?:{parts[0]}){rng.choice(COUNTS)}"]
    if lookahead:
        forms.append(f"(?{rng.choice('=!')}{parts[0]}){parts[1]}")
    return rng.choice([*forms, f"({parts[0]}{parts[1]}){rng.choice(COUNTS)}"])


def compare(seed, leaves, lookahead):
    """Whether the regex of this seed was taken."""
    rng = random.Random(seed)
    pattern, flags = random_regex(rng, 3, leaves, lookahead), rng.choice([0, 0, re.I, re.S])
    try:
        whole, search = parse_whole(pattern, flags), parse_search(pattern)
        pythons = parse_python(pattern, flags)
    except GrammarError as error:
        assert "cannot be enforced" in str(error), pattern
        return False
    assert (whole.plain and search.plain) or re.search(r"\(\?<?[=!]", pattern), pattern
    for text in TEXTS + ["".join(rng.choices("aab-A\n", k=rng.randint(1, 7))) for _ in range(25)]:
        assert matches(whole, text) == bool(re.fullmatch(pattern, text, flags)), (pattern, flags, text)
        assert matches(pythons, text) == bool(re.fullmatch(pattern, text, flags)), (pattern, flags, text)
        assert matches(search, text) == bool(re.search(pattern, text)), (pattern, text)
    return True


@pytest.mark.parametrize(
    ("leaves", "lookahead", "least_taken"),
    [(ATOMS, False, 150), (ANCHORS, False, 135), (ATOMS, True, 135), (ANCHORS + BEHIND, True, 90)],
    ids=["plain", "anchors", "lookaheads", "everything"],
)
def test_random_regexes_agree_with_re(leaves, lookahead, least_taken):
    assert sum(compare(seed, leaves, lookahead) for seed in range(150)) >= least_taken
