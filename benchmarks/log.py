"""What structout tells only to its log, such as that an engine failed."""

import logging
from typing import Self

# A spec's likely mistakes are its author's, and the failure of a matcher is seen in its `error`.
_NO_FAULTS = ("a spec compiled with", "a matcher failed")


class Log(logging.Handler):
    """Keeps the warnings that are logged inside a `with` block."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: list[str] = []

    def __enter__(self) -> Self:
        logging.getLogger("structout").addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("structout").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())

    def clear(self) -> None:
        self._messages = []

    def faults(self) -> list[str]:
        """Every warning that is not known to be harmless, so that rewording an engine's error cannot hide it."""
        return [message for message in dict.fromkeys(self._messages) if not any(text in message for text in _NO_FAULTS)]
