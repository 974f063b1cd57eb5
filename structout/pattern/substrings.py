"""The parts of a text, as terms: the way to make a model quote."""

from structout.pattern.leaves import Source, quoted
from structout.pattern.terms import Term


def passages(text: str) -> Term:
    """Each `text[start:stop]` that is not empty."""
    return quoted(Source(text), list(range(len(text))), least=1)


def substrings(chunks: list[str]) -> Term:
    """Each `"".join(chunks[start:stop])`."""
    distances = (0, *(distance for chunk in chunks for distance in reversed(range(len(chunk)))))
    starts = [place for place, distance in enumerate(distances) if not distance]
    return quoted(Source("".join(chunks), distances), starts)
