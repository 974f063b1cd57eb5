"""structout in SGLang: `sglang serve --model-path MODEL --grammar-backend structout`.

Every SGLang process runs `register`, so it loads nothing that those would not, and changes nothing else in SGLang.
"""

from typing import Any

from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.server_args import add_grammar_backend_choices

from structout.hosts.sglang.hooks import FRONT_END_HOOKS, HOOKS, SGLANG

__all__ = ["register"]


def register() -> None:
    """The entry point: makes "structout" a choice of `--grammar-backend`."""
    register_grammar_backend("structout", _create_backend)
    add_grammar_backend_choices(["structout"])
    HookRegistry.register("sglang.srt.runtime_context.publish", _after_publish)


def _after_publish(context: object, server_args: Any, **process: object) -> None:
    """Each process publishes its flags as it starts. Those that serve HTTP have the role "tokenizer"."""
    if server_args.grammar_backend == "structout" and process["role"] == "tokenizer":
        SGLANG.check(FRONT_END_HOOKS)
        from structout.hosts.sglang.requests import take_over

        take_over()


def _create_backend(server_args: object, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    SGLANG.check(HOOKS)
    from structout.hosts.sglang.backend import create_backend

    return create_backend(tokenizer, vocab_size, eos_token_ids or set())
