"""Adapters for the programs that run a model. Each imports its host only when it is used."""

from structout.hosts.answers import IncompleteAnswerError
from structout.hosts.llama_cpp import llama_cpp_processor
from structout.hosts.one_call import generate

__all__ = ["IncompleteAnswerError", "generate", "llama_cpp_processor"]
