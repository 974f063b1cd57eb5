"""The tokenizer: a table of bytes that never changes, with an encoder that is built when first needed."""

import os
import pickle
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from operator import index
from typing import Any, NoReturn, TypeVar, cast

import xxhash

from structout.errors import TokenizerError
from structout.tokenizer.detokenizer import Detokenizer, as_list
from structout.tokenizer.encoder import Encoder, FewestTokens, Pieces, Recipe, Speller

T = TypeVar("T")


class Tokenizer:
    """A model's vocabulary. Get one from `load_tokenizer`.

    It is immutable, safe in threads and across forks, and equal to any other with the same content.
    """

    vocab_size: int
    stop_tokens: frozenset[int]
    special_tokens: frozenset[int]
    """Tokens that are signals and not text. Every stop token is one."""
    pieces: Pieces
    """Each id's bytes: its name for a special token, and nothing for an unused id."""
    drops_leading_space: bool
    """Whether a space at the very start of a text is no part of it, as with SentencePiece."""
    fingerprint: str
    """A digest of the content, the same in every process."""
    _recipe: Recipe
    _names: dict[bytes, int]
    _built: dict[object, Any]

    def __init__(
        self,
        pieces: Iterable[bytes],
        *,
        special_tokens: Iterable[int] = (),
        stop_tokens: Iterable[int] = (),
        drops_leading_space: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        pieces = tuple(pieces)
        stops = frozenset(map(index, stop_tokens))
        special = stops.union(map(index, special_tokens))
        for token in special:
            if not 0 <= token < len(pieces):
                raise TokenizerError(f"special or stop token {token} is outside a vocabulary of {len(pieces)} tokens")
        recipe = recipe or FewestTokens()
        vars(self).update(
            vocab_size=len(pieces),
            stop_tokens=stops,
            special_tokens=special,
            pieces=pieces,
            drops_leading_space=drops_leading_space,
            fingerprint=_digest(pieces, sorted(special), sorted(stops), drops_leading_space, *vars(recipe).values()),
            _recipe=recipe,
            _names={pieces[token]: token for token in sorted(special, reverse=True)},
            _built={},
        )

    def encode(self, text: str) -> list[int]:
        """The model's own ids for a text, with no BOS. The name of a special token becomes that token."""
        _utf8(text)
        return self._encoder().encode(text)

    def encode_fragment(self, text: str) -> list[int]:
        """Ordinary tokens whose bytes are exactly this text, cut as the model would in the middle of other text."""
        data = _utf8(text)
        ids = self._encoder().encode_fragment(text)
        if self.special_tokens.isdisjoint(ids) and b"".join([self.pieces[token] for token in ids]) == data:
            return ids
        return self._once("speller", lambda: Speller(self.pieces, self.special_tokens)).spell(data)

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """Bytes that are not UTF-8 become U+FFFD. Ids past the vocabulary, which padded models have, have no text."""
        tokens = as_list(ids)
        if tokens and min(tokens) < 0:
            raise TokenizerError(f"token id {min(tokens)} is negative")
        stream = self.detokenizer(skip_special_tokens=skip_special_tokens)
        return stream.step(tokens) + stream.flush()

    def detokenizer(self, prompt_ids: Iterable[int] = (), *, skip_special_tokens: bool = False) -> Detokenizer:
        """A stream of the text that follows a prompt."""
        pieces = self._once("text", self._text_pieces) if skip_special_tokens else self.pieces
        return Detokenizer(pieces, prompt_ids, self.drops_leading_space)

    def token_bytes(self, id: int) -> bytes:
        if not 0 <= id < self.vocab_size:
            raise TokenizerError(f"token id {id} is outside a vocabulary of {self.vocab_size} tokens")
        return self.pieces[id]

    def special_token(self, name: str) -> int | None:
        """The id of the special token with this name, if there is one."""
        return self._names.get(name.encode(errors="surrogatepass"))

    def _encoder(self) -> Encoder:
        return self._once("encoder", lambda: self._recipe.build(self.pieces, self.special_tokens))

    def _text_pieces(self) -> Pieces:
        return tuple(b"" if token in self.special_tokens else piece for token, piece in enumerate(self.pieces))

    def _once(self, name: object, build: Callable[[], T]) -> T:
        """Unlike with `lazy`, threads that race do not each build it: an encoder may take a second."""
        if name not in self._built:
            with _lock:
                if name not in self._built:
                    self._built[name] = build()
        return cast(T, self._built[name])

    def _content(self, **changes: object) -> dict[str, Any]:
        """The arguments that would make it again."""
        names = "pieces", "special_tokens", "stop_tokens", "drops_leading_space"
        return {name: getattr(self, name) for name in names} | {"recipe": self._recipe} | changes

    def __reduce__(self) -> tuple[Callable[[str, bytes], "Tokenizer"], tuple[str, bytes]]:
        # The content is a pickle of its own, which a process that knows the fingerprint need not open.
        canonical(self)
        return _restore, (self.fingerprint, self._once("pickle", lambda: pickle.dumps(self._content())))

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Tokenizer is immutable")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return self.fingerprint == other.fingerprint if isinstance(other, Tokenizer) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.fingerprint[:8]}: {self.vocab_size} tokens, stops at {sorted(self.stop_tokens)}>"


@cache
def byte_tokenizer() -> Tokenizer:
    """The tokenizer of no model: ids 0 to 255 are the bytes, and 256, which has no name for a spec to use, stops."""
    return canonical(Tokenizer([*(bytes([byte]) for byte in range(256)), b""], stop_tokens=[256]))


def with_stop_tokens(tokenizer: Tokenizer, stop_tokens: Iterable[int]) -> Tokenizer:
    return Tokenizer(**tokenizer._content(stop_tokens=stop_tokens))


def for_host(tokenizer: Tokenizer, stop_tokens: Iterable[int], drops_leading_space: bool = False) -> Tokenizer:
    """The tokenizer as a host uses it, which stops at its own tokens, if it names any.

    Most hosts decode an answer as the rest of its prompt, so a space that opens the answer is not dropped.
    """
    stops = frozenset(token for token in stop_tokens if 0 <= token < tokenizer.vocab_size) or tokenizer.stop_tokens
    if stops == tokenizer.stop_tokens and tokenizer.drops_leading_space == drops_leading_space:
        return tokenizer
    content = tokenizer._content(stop_tokens=stops, drops_leading_space=drops_leading_space)
    return tokenizer._once((stops, drops_leading_space), lambda: canonical(Tokenizer(**content)))


def canonical(tokenizer: Tokenizer) -> Tokenizer:
    """This process's one tokenizer with that content, so that whatever is built for it is built once."""
    with _lock:
        return _alive.setdefault(tokenizer.fingerprint, tokenizer)


def _restore(fingerprint: str, content: bytes) -> Tokenizer:
    tokenizer = _alive.get(fingerprint)
    if tokenizer is None:
        tokenizer = canonical(Tokenizer(**pickle.loads(content)))
        _received.append(tokenizer)
    return tokenizer


def _digest(pieces: Pieces, *values: object) -> str:
    digest = xxhash.xxh3_128()
    for value in array("I", map(len, pieces)).tobytes(), b"".join(pieces), *values:
        data = value if isinstance(value, bytes) else repr(value).encode()
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


def _utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise TokenizerError(f"the text has a lone surrogate at index {error.start}, so it is not Unicode") from None


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


_alive: weakref.WeakValueDictionary[str, Tokenizer] = weakref.WeakValueDictionary()
_received: deque[Tokenizer] = deque(maxlen=8)  # a worker drops each request before the next one arrives
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # the thread that held it does not exist in the child
