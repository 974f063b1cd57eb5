"""A spec that is slow to read is only copied on its caller's thread, and is read on another."""

import pickle
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from structout.errors import LimitError
from structout.intake.stand_ins import Spec, as_spec, load_spec
from structout.limits import Limits
from structout.specs.files import read_bytes
from structout.specs.recent import Recent, pickled
from structout.specs.schemas import is_python_type
from structout.specs.snapshot import MAX_BYTES

_QUICK_BYTES = 16 << 10
"""So much JSON is read in about a millisecond."""
_WORST_INFLATION = 3
"""No pickle, and no JSON text without its blanks, is so many times as long as the compact text of its value."""
_CLASS_BYTES = 16 << 10
_USUAL_BYTES = Limits().spec_bytes

_recent: Recent[Spec] = Recent()


class Unread(NamedTuple):
    """What stands for a spec, in a form that cannot change."""

    form: Literal["pickle", "text", "file", "type"]
    content: Hashable
    name: str = ""

    @property
    def nbytes(self) -> int:
        return len(self.content) if isinstance(self.content, (str, bytes)) else _CLASS_BYTES

    def read(self, spec_bytes: int) -> Spec:
        content = self.content
        if isinstance(content, str) and len(content) - sum(map(content.count, " \t\r\n")) > _most(spec_bytes):
            raise _too_large(spec_bytes)
        if isinstance(content, bytes):
            spec = as_spec(pickle.loads(content)) if self.form == "pickle" else load_spec(content, self.name)
        else:
            spec = as_spec(content)
        return _recent.keep(self, spec, self.nbytes + spec.nbytes)


def capture(source: object, spec_bytes: int) -> Spec | Unread:
    """The spec that `source` stands for, if that is known or quick to read; or else a copy of `source`."""
    if isinstance(source, Spec):
        return source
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
    elif is_python_type(source) and _is_hashable(source):
        unread = Unread("type", source)
    else:
        return as_spec(source)
    spec = _recent.get(unread)
    if spec is None and unread.form in ("pickle", "text") and unread.nbytes <= _QUICK_BYTES:
        return _recent.keep(unread, as_spec(source), 2 * unread.nbytes)
    return spec or unread


def _most(spec_bytes: int) -> int:
    """What is refused unread. Under a low limit there is still room for a request that is wrapped around the spec."""
    return _WORST_INFLATION * min(max(spec_bytes, _USUAL_BYTES), MAX_BYTES)


def _too_large(spec_bytes: int) -> LimitError:
    return LimitError(f"the spec is longer than the {min(spec_bytes, MAX_BYTES):,} bytes allowed", "spec_bytes")


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
