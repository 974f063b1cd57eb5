"""vLLM's two schedulers, and what the budget adds to them.

A scheduler sees no logits, so from a mask that the budget has narrowed it could not tell whether the model had wanted
more. So the model samples with no budget until it picks a token after which no answer fits. That token is dropped and
the request preempted, and from there on it is led to its end. An answer that fits is never touched.
"""

# mypy: allow-subclassing-any

import time
from typing import Any

from vllm.config import VllmConfig
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from structout.errors import StructoutError
from structout.hosts.serving import Settings
from structout.hosts.vllm.manager import VllmManager


def create_scheduler(
    *, vllm_config: VllmConfig, structured_output_manager: StructuredOutputManager, **rest: Any
) -> Scheduler:
    if vllm_config.model_config.is_diffusion:  # vLLM would let this scheduler replace the one that they need.
        raise StructoutError("a diffusion model needs vLLM's own scheduler; leave out --scheduler-cls")
    extra = vllm_config.additional_config
    settings = Settings.of(extra.get("structout", {}) if isinstance(extra, dict) else {})
    manager = VllmManager(vllm_config, settings)
    # The engine core keeps the manager that it built, and calls these two on it.
    structured_output_manager.grammar_init = manager.grammar_init
    structured_output_manager.clear_backend = manager.clear_backend
    EngineCore.structout_stats = _stats  # The front end may call any method of the core.
    if vllm_config.scheduler_config.async_scheduling:
        chosen = _AsyncBudgetScheduler if settings.budget else AsyncScheduler
    else:
        chosen = _BudgetScheduler if settings.budget else Scheduler
    return chosen(vllm_config=vllm_config, structured_output_manager=manager, **rest)


def _stats(core: EngineCore) -> tuple[int, dict[str, float]]:
    return core.vllm_config.parallel_config.data_parallel_index, core.scheduler.structured_output_manager.stats()


class _BudgetScheduler(Scheduler):
    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        if scheduler_output.has_structured_output_requests:
            for request in self.structured_output_manager.cut_overruns(self.requests, model_runner_output):
                if request.status == RequestStatus.RUNNING:
                    self.running.remove(request)
                    self._preempt_request(request, time.monotonic(), drop_stale_output=True)
                else:  # It was preempted while this step ran.
                    request.drop_stale_output = True
        return super().update_from_output(scheduler_output, model_runner_output)


class _AsyncBudgetScheduler(_BudgetScheduler, AsyncScheduler):
    pass
