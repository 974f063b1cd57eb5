"""Every error that structout raises on purpose. Each carries its cause as data, and pickles."""


class StructoutError(Exception):
    """The base of structout's errors."""


class GrammarError(StructoutError):
    """A spec is malformed, has no valid output, or cannot be enforced.

    `pointer` is the JSON pointer of the keyword at fault in the caller's own schema: `""` for the whole schema,
    and None for a spec that is not JSON.
    """

    def __init__(self, reason: str, pointer: str | None = None) -> None:
        super().__init__(reason, pointer)
        self.reason = reason
        self.pointer = pointer

    def __str__(self) -> str:
        return f"{self.reason} (at {self.pointer})" if self.pointer else self.reason


class LimitError(StructoutError):
    """A request is past a limit.

    `limit` names it: a field of `Limits`, `"compile_timeout"` or `"max_tokens"`. `needed` is the value that would
    have been enough, where that is known.
    """

    def __init__(self, reason: str, limit: str, needed: int | None = None) -> None:
        super().__init__(reason, limit, needed)
        self.reason = reason
        self.limit = limit
        self.needed = needed

    def __str__(self) -> str:
        return f"{self.reason} (limit: {self.limit})"


class TokenizerError(StructoutError):
    """A tokenizer cannot be loaded, or cannot do what was asked of it."""


def too_deep() -> LimitError:
    return LimitError("the spec is nested too deeply", "depth")


def pointer(*path: object) -> str:
    """The JSON pointer of a path of keys and indices."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
