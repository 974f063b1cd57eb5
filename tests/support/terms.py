"""Random strings of a plain term, drawn from its structure and not from the automaton under test."""

from structout.pattern.terms import Chars, Concat, Either, Repeat, Words


def draw(term, rng):
    """Leans towards the ends of ranges and counts, where the faults are."""
    match term:
        case Chars(members):
            low, high = rng.choice(list(members.ranges()))
            return chr(rng.choice([low, high, rng.randint(low, high)]))
        case Words(texts):
            return rng.choice(texts)
        case Concat(parts):
            return "".join(draw(part, rng) for part in parts)
        case Either(options):
            return draw(rng.choice(options), rng)
        case Repeat(body, low, high):
            high = low + 4 if high is None else high
            return "".join(draw(body, rng) for _ in range(rng.choice([low, high, rng.randint(low, high)])))
    raise TypeError(term)
