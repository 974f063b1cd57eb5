"""The compiled lists of bad words that one cache keeps."""

import threading
from typing import Final, final

from structout.core.bans.filter import BadWordFilter
from structout.core.masks.cache import MaskCache

_MOST_LISTS: Final = 256


@final
class BadWordLists:
    """The ones used last are kept, in up to half as many bytes as the mask cache has."""

    def __init__(self, cache: MaskCache) -> None:
        self._cache = cache
        self._filters: dict[tuple[str, ...], BadWordFilter] = {}
        self._lock = threading.Lock()

    def nbytes(self) -> int:
        return sum([kept.automaton.nbytes() for kept in list(self._filters.values())])

    def get(self, words: tuple[str, ...]) -> BadWordFilter:
        filters = self._filters
        found = filters.get(words) or BadWordFilter(words, self._cache)
        with self._lock:
            found = filters[words] = filters.pop(words, found)
            nbytes, allowed = self.nbytes(), self._cache.limits.mask_cache_bytes // 2  # Tables grow as they are used.
            while len(filters) > _MOST_LISTS or (len(filters) > 1 and nbytes > allowed):
                dropped = filters.pop(next(iter(filters)))
                nbytes -= dropped.automaton.nbytes()
        return found

    def clear(self) -> None:
        self._filters = {}
