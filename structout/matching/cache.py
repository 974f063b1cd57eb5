"""The masks and states that are kept for reuse, within a bound in bytes.

Eviction drops everything at once and starts a new page. That needs no bookkeeping on a hit, and it cannot change a
result: a batch keeps its own table alive, and a state whose mask is on an old page simply misses.
"""

import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Protocol

from structout.backends.protocol import Row
from structout.errors import GrammarError
from structout.kernels import MaskTable
from structout.lazy import lazy
from structout.limits import Limits
from structout.matching.classes import Classifier
from structout.matching.repeats import RepeatFinder
from structout.matching.vocabulary import Vocabulary

if TYPE_CHECKING:
    from structout.matching.bans.screen import Screens


class MaskRef:
    """A row of a page. It names the page by `page_id`, so that it does not keep the table alive."""

    __slots__ = ("number", "page_id")

    def __init__(self, page_id: object, number: int) -> None:
        self.page_id = page_id
        self.number = number


NO_MASK = MaskRef(None, -1)


class Page:
    """The masks since the last eviction, and the size of the states beside them."""

    def __init__(self, vocabulary: Vocabulary, limit: int) -> None:
        self.id = object()
        self.table = MaskTable(vocabulary.size, capacity=min(limit, 1 << 30) // (4 * vocabulary.words) + 16)
        self._empty = self.table.add(vocabulary.row_of(()))
        self.by_glimpse: dict[Hashable, MaskRef] = {}
        """The masks that grammars share."""
        self.state_bytes = 0
        self.tenants: list[weakref.ref[Tenant]] = []

    def add(self, row: Row) -> MaskRef:
        number = self.table.add(row)
        if number == self._empty:
            raise GrammarError("no token of the vocabulary can continue this text")
        return MaskRef(self.id, number)

    def read(self, mask: MaskRef) -> Row:
        """The row, read-only."""
        row: Row = self.table.rows[mask.number]
        return row

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.state_bytes


class Tenant(Protocol):
    """Something that keeps states, and drops them when asked."""

    page_id: object

    def forget(self) -> None: ...


class MaskCache:
    """Shared by all grammars of one compiler, and by all threads."""

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        self.vocabulary = vocabulary
        self.limits = limits
        self.classifier = Classifier(vocabulary)
        self.repeats = RepeatFinder(vocabulary)
        self.page = Page(vocabulary, limits.mask_cache_bytes)
        self.misses = 0
        self.evictions = 0

    @lazy
    def screens(self) -> "Screens":
        """The compiled lists of bad words."""
        from structout.matching.bans.screen import Screens

        return Screens(self)

    def trim(self) -> Page:
        """Evict if the cache is over its bound, and give the page to use. A step may overshoot by what it adds."""
        page = self.page
        if page.nbytes > self.limits.mask_cache_bytes:
            self.page = Page(self.vocabulary, self.limits.mask_cache_bytes)
            self.evictions += 1
            for reference in page.tenants:
                if tenant := reference():
                    tenant.forget()
        return self.page

    def charge(self, tenant: Tenant, nbytes: int) -> None:
        page = self.page
        page.state_bytes += nbytes
        if tenant.page_id is not page.id:
            tenant.page_id = page.id
            page.tenants.append(weakref.ref(tenant))
