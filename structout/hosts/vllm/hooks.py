"""The parts of vLLM that structout calls or replaces. Few are public, so they are checked before they are used."""

import inspect
from collections.abc import Mapping
from importlib import metadata
from pkgutil import resolve_name

from structout.errors import StructoutError

TESTED = "0.35"
SCHEDULER = "structout.hosts.vllm.scheduler"
MIDDLEWARE = "structout.hosts.vllm.front_end.Middleware"

_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
# For a function, the names of its first parameters.
ENGINE_HOOKS = {
    f"{_MANAGER}.grammar_init": "self request",
    f"{_MANAGER}.grammar_bitmask": "self requests structured_output_request_ids scheduled_spec_decode_tokens",
    f"{_MANAGER}.accept_tokens": "self request new_token_ids",
    f"{_MANAGER}.clear_backend": "self",
    f"{_MANAGER}._get_constraint_bounds": "self request spec_tokens",
    f"{_MANAGER}._get_reasoner": "self request",
    f"{_MANAGER}._masked_reasoning_ends": "self request",
    f"{_SCHEDULER}.update_from_output": "self scheduler_output model_runner_output",
    f"{_SCHEDULER}._preempt_request": "self request timestamp drop_stale_output",
    "vllm.v1.core.sched.async_scheduler:AsyncScheduler": "",
    "vllm.v1.engine.core:EngineCore": "",
    "vllm.v1.structured_output.backend_types:StructuredOutputGrammar": "",
    "vllm.v1.structured_output.request:StructuredOutputRequest._grammar": "",
}
FRONT_END_HOOKS = {
    "vllm.sampling_params:MAX_STRUCTURED_OUTPUT_JSON_NESTING": "",
    "vllm.sampling_params:check_json_nesting": "spec structural_tag",
    "vllm.sampling_params:SamplingParams._validate_structured_outputs": (
        "self model_config structured_outputs_config tokenizer"
    ),
    "vllm.v1.structured_output.backend_xgrammar:validate_xgrammar_grammar": "sampling_params",
    "vllm.v1.engine.core_client:AsyncMPClient.call_utility_all_async": "self method",
}


def vllm_version() -> str:
    try:
        return metadata.version("vllm")
    except metadata.PackageNotFoundError:
        return "(of no known version)"


def check_hooks(hooks: Mapping[str, str]) -> None:
    for name, parameters in hooks.items():
        if difference := _difference(name, parameters.split()):
            raise StructoutError(
                f"vLLM {vllm_version()} does not have the hooks that structout needs: {name.replace(':', '.')} "
                f"{difference}; install vllm=={TESTED}.*"
            )


def _difference(name: str, expected: list[str]) -> str | None:
    try:
        found = resolve_name(name)
    except AttributeError:
        return "is missing"
    except ImportError as error:
        return f"cannot be imported ({error})"
    if expected and (taken := list(inspect.signature(found).parameters))[: len(expected)] != expected:
        return f"takes ({', '.join(taken)}), not ({', '.join(expected)})"
    return None
