"""The parts of vLLM that structout calls or replaces. Few are public, so they are checked before they are used."""

from structout.hosts.serving.hooks import Host

VLLM = Host("vLLM", ("0.35", "0.36"))
SCHEDULER = "structout.hosts.vllm.scheduler"
MIDDLEWARE = "structout.hosts.vllm.front_end.Middleware"
REFUSAL = "Invalid structured outputs: "
"""vLLM's prefix for the error of a grammar that did not compile. Our other errors are given it too."""
TOOLS_TAG = "structout.Tools:"
"""After this prefix, a `structural_tag` carries the arguments of `Tools` to the engine, as JSON."""

_APPLY = "apply_grammar_bitmask(self,logits,input_batch,grammar_req_ids,grammar_bitmask)"
WORKER_HOOKS = {
    "vllm.v1.worker.cpu.structured_outputs:CPUStructuredOutputsWorker": f"{_APPLY} mask_stride",
    "vllm.v1.worker.gpu.structured_outputs:StructuredOutputsWorker": f"{_APPLY} mask_stride",
}
ENGINE_HOOKS = WORKER_HOOKS | {
    "vllm.config:VllmConfig": "num_spec_tokens_for_verification|num_speculative_tokens",
    "vllm.outputs:RequestError": "code message",
    "vllm.reasoning:ReasoningParser": """
        reasoning_start_str reasoning_end_str is_reasoning_end set_prompt_token_ids adjust_initial_state_from_prompt
        extract_reasoning(self,model_output,request) extract_reasoning_streaming""",
    "vllm.v1.core.sched.async_scheduler": "AsyncScheduler",
    "vllm.v1.core.sched.output:GrammarOutput": "structured_output_request_ids",
    "vllm.v1.core.sched.output:SchedulerOutput": "has_structured_output_requests",
    "vllm.v1.core.sched.scheduler:Scheduler": """
        requests running get_grammar_bitmask(self,scheduler_output) finish_requests(self,request_ids,finished_status)
        update_from_output(self,scheduler_output,model_runner_output)
        _preempt_request(self,request,timestamp,drop_stale_output)""",
    "vllm.v1.engine:EngineCoreOutput": "error finish_reason stop_reason",
    "vllm.v1.engine.core:EngineCore": "scheduler structured_output_manager",
    "vllm.v1.outputs:ModelRunnerOutput": "req_ids sampled_token_ids",
    "vllm.v1.request:Request": """
        _output_token_ids num_stale_output_tokens drop_stale_output resumable kv_transfer_params stop_reason""",
    "vllm.v1.structured_output:StructuredOutputManager": """
        grammar_init(self,request) accept_tokens(self,request,new_token_ids) clear_backend(self)
        grammar_bitmask(self,requests,structured_output_request_ids,scheduled_spec_decode_tokens)
        _get_constraint_bounds(self,request,spec_tokens) _get_reasoner(self,request)
        _masked_reasoning_ends(self,request) _use_async_grammar_compilation reasoner_cls""",
    "vllm.v1.structured_output:ConstraintBounds": "grammar_start constraint_start",
    "vllm.v1.structured_output.backend_types": "StructuredOutputGrammar",
    "vllm.v1.structured_output.request:StructuredOutputRequest": "_grammar reasoning_ended reasoning_parser_kwargs",
    "vllm.v1.worker.gpu.input_batch:InputBatch": "req_ids cu_num_logits",
}
FRONT_END_HOOKS = {
    "vllm.entrypoints.openai.chat_completion.protocol:ChatCompletionRequest": """
        to_sampling_params to_beam_search_params extract_structured_outputs resolve_reasoning_ended
        _grammar_from_parser""",
    "vllm.entrypoints.openai.completion.protocol:CompletionRequest": """
        to_sampling_params to_beam_search_params extract_structured_outputs""",
    "vllm.entrypoints.openai.responses.protocol:ResponsesRequest": """
        to_sampling_params extract_structured_outputs _grammar_from_parser""",
    "vllm.parser.abstract_parser:Parser": "adjust_request(self,request)",
    "vllm.parser.harmony": "HarmonyParser",
    "vllm.renderers.online_renderer:OnlineRenderer": "parser",
    "vllm.sampling_params": "MAX_STRUCTURED_OUTPUT_JSON_NESTING check_json_nesting(spec,structural_tag)",
    "vllm.sampling_params:SamplingParams": (
        "_validate_structured_outputs(self,model_config,structured_outputs_config,tokenizer)"
    ),
    "vllm.tool_parsers.utils": "get_function_tools(tools)",
    "vllm.v1.engine.core_client:AsyncMPClient": "call_utility_all_async(self,method)",
    "vllm.v1.structured_output.backend_xgrammar": "validate_xgrammar_grammar(sampling_params)",
}
COMMAND_HOOKS = ENGINE_HOOKS | FRONT_END_HOOKS | {"vllm.entrypoints.cli.serve:ServeSubcommand": "validate(self,args)"}
