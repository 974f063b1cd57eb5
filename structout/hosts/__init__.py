"""Adapters for the programs that run a model. Each imports its host only when it is used."""

from structout.hosts.answers import IncompleteAnswerError
from structout.hosts.classification import classify
from structout.hosts.llama_cpp import llama_cpp_processor
from structout.hosts.one_call import generate, generate_batch
from structout.hosts.streaming import stream
from structout.processors.budget import BudgetWarning

__all__ = [
    "BudgetWarning",
    "IncompleteAnswerError",
    "classify",
    "generate",
    "generate_batch",
    "llama_cpp_processor",
    "stream",
]
