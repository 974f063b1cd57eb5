"""structout in vLLM: `vllm serve MODEL --scheduler-cls structout.hosts.vllm.scheduler`.

vLLM has no registry of grammar backends, but it hands its manager to a scheduler that the user may name. The modules
here import vLLM's insides, so they are loaded only once `check_hooks` has found those as they expect.
"""

from typing import Any

from structout.hosts.vllm.hooks import ENGINE_HOOKS, check_hooks

__all__ = ["scheduler"]


def scheduler(**arguments: Any) -> Any:
    """The scheduler that vLLM would have chosen, with structout behind its structured outputs."""
    check_hooks(ENGINE_HOOKS)
    from structout.hosts.vllm.scheduling import create_scheduler

    return create_scheduler(**arguments)
