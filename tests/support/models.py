"""Stand-ins for a language model: they choose among the tokens that a mask allows."""

import numpy as np


def allows(mask, token):
    return bool(mask[token >> 5] >> (token & 31) & 1)


def flags(mask):
    return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little").view(bool)


def allowed(mask):
    return np.flatnonzero(flags(mask)).tolist()


class RandomModel:
    """Chooses at random, and with the chance `closing` among the tokens that end a value."""

    def __init__(self, tokenizer):
        self._stops = sorted(tokenizer.stop_tokens)
        pieces = list(enumerate(tokenizer.pieces))
        punctuation = [(token, piece) for token, piece in pieces if piece and piece[0] in b'"]},']
        self._punctuation = np.array([token for token, _ in punctuation])
        self._closers = np.array([token for token, piece in punctuation if b"," not in piece])
        self._visible = np.array([bool(piece.strip()) for _, piece in pieces])
        self._visible[self._stops] = False

    def choose(self, mask, rng, closing=0.5, reluctant=False):
        """A `reluctant` model stops only when it must."""
        open_ = flags(mask)[: len(self._visible)]
        stops = [token for token in self._stops if open_[token]]
        if stops and not reluctant and rng.random() < closing:
            return rng.choice(stops)
        if rng.random() < closing:
            favourites = self._closers if rng.random() < closing else self._punctuation
            if len(tokens := favourites[open_[favourites]]):
                return int(rng.choice(tokens))
        # Most tokens between two values are whitespace, and a walk that takes them gets nowhere.
        tokens = np.flatnonzero(open_ & self._visible if rng.random() < 0.9 else open_)
        if not len(tokens) or tokens[0] in stops:
            tokens = np.setdiff1d(np.flatnonzero(open_), stops)
        return int(rng.choice(tokens if len(tokens) else stops))

    def write(self, matcher, rng, closing=0.5, limit=400, reluctant=False):
        for _ in range(limit):
            mask = matcher.bitmask()
            if matcher.finished or matcher.error:
                break
            token = self.choose(mask, rng, closing, reluctant)
            if not matcher.accept(token):
                raise RuntimeError("the mask allowed a token that the matcher refused")
        return matcher
