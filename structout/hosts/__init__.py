"""Adapters for the programs that run a model. Each imports its host only when it is used."""

from structout.hosts.answers import Answer, IncompleteAnswerError
from structout.hosts.calls import generate, generate_batch, stream
from structout.hosts.classification import classify
from structout.hosts.llama_cpp import llama_cpp_processor
from structout.hosts.mlx import mlx_processor
from structout.hosts.quotes import Quote
from structout.processors.budget import BudgetWarning

__all__ = [
    "Answer",
    "BudgetWarning",
    "IncompleteAnswerError",
    "Quote",
    "classify",
    "generate",
    "generate_batch",
    "llama_cpp_processor",
    "mlx_processor",
    "stream",
]
