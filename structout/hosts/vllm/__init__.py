"""structout in vLLM: `vllm serve MODEL --scheduler-cls structout.hosts.vllm.scheduler`.

vLLM has no registry of grammar backends, but it hands its manager to a scheduler that the user may name. The modules
here import vLLM's insides, so they are loaded only once those have been found as they expect.
"""

import sys
from typing import Any

from structout.errors import StructoutError
from structout.hosts.serving.hooks import wrap
from structout.hosts.vllm.hooks import ENGINE_HOOKS, SCHEDULER, VLLM

__all__ = ["scheduler"]


def scheduler(**arguments: Any) -> Any:
    """The scheduler that vLLM would have chosen, with structout behind its structured outputs."""
    VLLM.check(ENGINE_HOOKS)
    from structout.hosts.vllm.scheduling import create_scheduler

    return create_scheduler(**arguments)


def register() -> None:
    """vLLM's plug-in entry point, which is the only code of ours that runs beside an offline `LLM`.

    `LLM.beam_search` compiles a constraint by itself, with vLLM's backends. Under our scheduler it is refused.
    """
    llm: Any = getattr(sys.modules.get("vllm.entrypoints.llm"), "LLM", None)
    if hasattr(llm, "beam_search"):  # Every process of every version of vLLM calls this.
        wrap(llm, "beam_search", _beam_search)


def _beam_search(theirs: Any, llm: Any, prompts: Any, params: Any, *more: Any, **options: Any) -> Any:
    is_ours = llm.llm_engine.vllm_config.scheduler_config.scheduler_cls in (SCHEDULER, scheduler)
    if is_ours and params.structured_outputs is not None:
        raise StructoutError("structout cannot enforce a constraint under beam search; call generate with n > 1")
    return theirs(llm, prompts, params, *more, **options)
