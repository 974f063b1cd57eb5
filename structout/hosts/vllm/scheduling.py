"""vLLM's two schedulers, and what structout adds to them.

A scheduler sees no logits, so from a mask that the budget has narrowed it could not tell whether the model had wanted
more. So the model samples with no budget until it picks a token after which no answer fits. That token is dropped and
the request preempted, and from there on it is led to its end. An answer that fits is never touched. A stop token
inside a thought is dropped in the same way, with or without a budget.
"""

# mypy: allow-subclassing-any

import time
from typing import Any

from vllm.config import VllmConfig
from vllm.outputs import RequestError
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from structout.errors import StructoutError
from structout.hosts.serving.settings import Settings
from structout.hosts.vllm.hooks import REFUSAL
from structout.hosts.vllm.manager import VllmManager
from structout.hosts.vllm.worker import IdsWithEndings


def create_scheduler(
    *, vllm_config: VllmConfig, structured_output_manager: StructuredOutputManager, **rest: Any
) -> Scheduler:
    if vllm_config.model_config.is_diffusion:  # vLLM would let this scheduler replace the one that they need.
        raise StructoutError("a diffusion model needs vLLM's own scheduler; leave out --scheduler-cls")
    extra = vllm_config.additional_config
    manager = VllmManager(vllm_config, Settings.of(extra.get("structout", {}) if isinstance(extra, dict) else {}))
    # The engine core keeps the manager that it built, and calls these two on it.
    structured_output_manager.grammar_init = manager.grammar_init
    structured_output_manager.clear_backend = manager.clear_backend
    EngineCore.structout_report = _report  # The front end may call any method of the core.
    chosen = _AsyncScheduler if vllm_config.scheduler_config.async_scheduling else _Scheduler
    return chosen(vllm_config=vllm_config, structured_output_manager=manager, **rest)


def _report(core: EngineCore) -> tuple[int, dict[str, Any] | None]:
    return core.vllm_config.parallel_config.data_parallel_index, core.scheduler.structured_output_manager.report()


class _Scheduler(Scheduler):
    structured_output_manager: VllmManager

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        output = super().get_grammar_bitmask(scheduler_output)
        if output is not None and (endings := self.structured_output_manager.endings) is not None:
            output.structured_output_request_ids = IdsWithEndings(output.structured_output_request_ids, endings)
        return output

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        manager = self.structured_output_manager
        if scheduler_output.has_structured_output_requests:
            for request in manager.cut_overruns(self.requests, model_runner_output):
                if request.status == RequestStatus.RUNNING:
                    self.running.remove(request)
                    self._preempt_request(request, time.monotonic(), drop_stale_output=True)
                else:  # It was preempted while this step ran.
                    request.drop_stale_output = True
        clients = super().update_from_output(scheduler_output, model_runner_output)
        for output in [output for client in clients.values() for output in client.outputs if output.finish_reason]:
            if failure := manager.failures.pop(output.request_id, None):
                output.error = RequestError("validation_error", f"{REFUSAL}in mid-answer, {failure}")
            if output.error and output.error.message.startswith(REFUSAL):
                output.stop_reason = output.error.message  # An offline `LLM` drops the error, but shows this.
        return clients

    def finish_requests(self, request_ids: Any, finished_status: RequestStatus) -> list[Request]:
        requests: list[Request] = super().finish_requests(request_ids, finished_status)
        for request in requests:
            self.structured_output_manager.cancel(request)
        return requests


class _AsyncScheduler(_Scheduler, AsyncScheduler):
    pass
