"""A spec that is slow to read is only copied on its caller's thread, and is read on another."""

import pickle
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from structout.errors import LimitError
from structout.intake.stand_ins import Spec, as_spec, load_spec
from structout.limits import Limits
from structout.specs.files import read_bytes
from structout.specs.recent import TYPE_BYTES, is_hashable, pickled, recent_specs
from structout.specs.schemas import is_python_type
from structout.specs.snapshot import MAX_BYTES

_QUICK_BYTES = 16 << 10
"""So much JSON is read in about a millisecond."""
_MOST_OVERHEAD = 3
"""A pickle, or JSON text without its blanks, is less than so many times as long as the compact text of its value."""
_USUAL_BYTES = Limits().spec_bytes


class Unread(NamedTuple):
    """What stands for a spec, in a form that cannot change."""

    form: Literal["pickle", "text", "file", "type"]
    content: Hashable
    name: str = ""

    @property
    def nbytes(self) -> int:
        return len(self.content) if isinstance(self.content, (str, bytes)) else TYPE_BYTES

    def read(self, spec_bytes: int) -> Spec:
        content = self.content
        if isinstance(content, str) and len(content) - sum(map(content.count, " \t\r\n")) > _most(spec_bytes):
            raise _too_large(spec_bytes)
        if not isinstance(content, bytes):
            return self.recall(lambda: as_spec(content))
        if self.form == "pickle":
            return self.recall(lambda: as_spec(pickle.loads(content)))
        return self.recall(lambda: load_spec(content, self.name))

    def recall(self, read: Callable[[], Spec]) -> Spec:
        return recent_specs.recall(self, read, lambda spec: self.nbytes + spec.nbytes)


def capture(source: object, spec_bytes: int) -> Spec | Unread:
    """The spec that `source` stands for, if that is known or quick to read; or else a copy of `source`."""
    if isinstance(source, Spec):
        return as_spec(source)
    if isinstance(source, (dict, Mapping)):
        try:
            unread = Unread("pickle", pickled(source, _most(spec_bytes)))
        except OverflowError:
            raise _too_large(spec_bytes) from None
        except ValueError:
            return as_spec(source)
    elif isinstance(source, str):
        unread = Unread("text", source)
    elif isinstance(source, Path):
        unread = Unread("file", read_bytes(source), source.name)
    elif isinstance(source, (bytes, bytearray)):
        unread = Unread("file", bytes(source))
    elif is_python_type(source) and is_hashable(source):
        unread = Unread("type", source)
    else:
        return as_spec(source)
    if unread.form in ("pickle", "text") and unread.nbytes <= _QUICK_BYTES:
        return unread.recall(lambda: as_spec(source))
    return recent_specs.get(unread) or unread


def _most(spec_bytes: int) -> int:
    """What is refused unread. Under a low limit there is still room for a request that is wrapped around the spec."""
    return _MOST_OVERHEAD * min(max(spec_bytes, _USUAL_BYTES), MAX_BYTES)


def _too_large(spec_bytes: int) -> LimitError:
    return LimitError(f"the spec is longer than the {min(spec_bytes, MAX_BYTES):,} bytes allowed", "spec_bytes")
