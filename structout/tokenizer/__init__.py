"""Any source of a tokenizer, turned into one immutable table of token bytes."""

from structout.tokenizer.core import Tokenizer, byte_tokenizer
from structout.tokenizer.detokenizer import Detokenizer, detokenize_batch
from structout.tokenizer.sources import load_tokenizer

__all__ = ["Detokenizer", "Tokenizer", "byte_tokenizer", "detokenize_batch", "load_tokenizer"]
