"""The parts of SGLang that structout calls or replaces. Few are public, so they are checked before they are used."""

from structout.hosts.serving.hooks import Host

SGLANG = Host("SGLang", ("1.0",))

_BASE = "sglang.srt.constrained.base_grammar_backend"
_REASONER = "sglang.srt.constrained.reasoner_grammar_backend"
HOOKS = {
    _BASE: "GrammarRow InvalidGrammarObject",
    f"{_BASE}:BaseGrammarBackend": """
        executor is_support_token_filter set_token_filter dispatch_json(self,key_string) dispatch_regex(self,key_string)
        dispatch_ebnf(self,key_string) dispatch_structural_tag(self,key_string)
        compile_framed_grammar(self,grammar,frame)""",
    f"{_BASE}:BaseGrammarObject": """
        accept_token(self,token) try_accept_tokens(self,tokens) rollback(self,k) is_terminated copy memory_size_bytes
        allocate_vocab_mask(self,vocab_size,batch_size,device) fill_vocab_mask(self,vocab_mask,idx)
        fill_vocab_mask_batched(entries,vocab_mask) move_vocab_mask(vocab_mask,device)
        apply_vocab_mask(logits,vocab_mask) current_token grammar_stats""",
    f"{_BASE}:GrammarStats": "dispatch_type is_cache_hit tree_traversal_time",
    "sglang.srt.constrained.grammar_manager:GrammarManager": "_apply_request_reasoning_config(self,req)",
    _REASONER: "ReasonerGrammarBackend",
    f"{_REASONER}:ReasonerGrammarObject": """
        grammar _is_generation _is_thinking _num_accepted reasoning_in_grammar think_end_ids tokens_in_think
        enable_token_filter max_think_tokens think_excluded_token_ids""",
    "sglang.srt.constrained.torch_ops.token_filter_torch_ops": "set_token_filter_torch",
    "sglang.srt.managers.req:Req": """
        update_finish_state(self,new_accepted_len) set_finish_with_abort grammar finished_len finished_reason""",
    "sglang.srt.managers.req_types": "FINISH_LENGTH(length)",
    "sglang.srt.parser.reasoning_parser:ReasoningParser": "detector",
    "sglang.srt.parser.reasoning_parser:BaseReasoningFormatDetector": "get_think_end_token_ids",
    "sglang.srt.runtime_context": "get_disagg get_observability get_parallel get_serving",
    "sglang.srt.utils.device": "is_pin_memory_available",
}
FRONT_END_HOOKS = {
    "sglang.srt.entrypoints.openai.protocol:MessageProcessingResult": "tool_call_constraint",
    "sglang.srt.entrypoints.openai.serving_chat:OpenAIServingChat": """
        _process_messages(self,request) _effective_tools(self,request)""",
}
