"""The budget in SGLang, which tells a backend nothing of a request. So two of its own methods are wrapped."""

# mypy: allow-subclassing-any

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_LENGTH
from sglang.srt.runtime_context import get_disagg, get_parallel

from structout.errors import LimitError, StructoutError
from structout.hosts.serving.budget import check_budget, limited, shortest_answer
from structout.hosts.serving.hooks import wrap
from structout.hosts.sglang.grammar import SglangGrammar
from structout.kernels import apply_bitmask
from structout.matcher import Matcher


@cache
def install_budget() -> None:
    wrap(GrammarManager, "_apply_request_reasoning_config", _configure)  # It is called when a request has its grammar.
    wrap(Req, "update_finish_state", _update_finish_state)


def _configure(theirs: Any, manager: GrammarManager, req: Req) -> None:
    theirs(manager, req)
    _give_budget(req)


def _update_finish_state(theirs: Any, req: Req, *arguments: Any, **options: Any) -> None:
    was_open = req.grammar is not None and not req.finished()
    theirs(req, *arguments, **options)
    if was_open and req.finished():
        _report_cut(req)


def _parts(req: Req) -> tuple[Any, Any]:
    """The request's reasoning wrapper, if it has one, and the grammar of its answer."""
    wrapper = req.grammar if isinstance(req.grammar, ReasonerGrammarObject) else None
    return wrapper, wrapper.grammar if wrapper else req.grammar


def _give_budget(req: Req) -> None:
    wrapper, grammar = _parts(req)
    if not isinstance(grammar, SglangGrammar) or not (service := grammar.masks.service).settings.budget:
        return
    budget = req.sampling_params.max_new_tokens  # SGLang has lowered it to fit the context.
    if not budget or get_disagg().disaggregation_mode == "prefill":  # No answer is written here.
        return
    gate = wrapper if wrapper and not wrapper.reasoning_in_grammar else None
    marker = len(gate.think_end_ids) if gate and not gate._is_generation() else 0
    stops = service.tokenizer.stop_tokens.union(req.sampling_params.stop_token_ids or ())
    try:
        start = grammar.matcher.grammar.matcher(stop_tokens=stops)
        check_budget(start, budget, None, marker if gate and gate._is_thinking() else 0)
        room = max(budget - marker - shortest_answer(start), 0) if marker else None
    except StructoutError as error:
        service.note_refusal(f"request {req.rid}", error)
        req.set_finish_with_abort(str(error))
        return
    budgeted = _BudgetGrammar(grammar, start, budget, gate)
    if gate and room is not None:
        if not gate.enable_token_filter:
            gate.enable_token_filter, gate.think_excluded_token_ids, gate.max_think_tokens = True, None, -1
        if not 0 <= gate.max_think_tokens <= room:
            gate.max_think_tokens = budgeted.longest_thought = room
        if not start.can_stop:
            gate.think_excluded_token_ids = [*(gate.think_excluded_token_ids or ()), *stops]
    if wrapper:
        wrapper.grammar = budgeted
    else:
        req.grammar = budgeted


def _report_cut(req: Req) -> None:
    grammar = _parts(req)[1]
    if isinstance(grammar, _BudgetGrammar) and grammar.is_cut():
        grammar.masks.service.answers_cut += 1
        if req.finished_reason.to_json()["type"] == "stop" and grammar.matcher.finished:
            # The stop token is left out, as the detokenizer would take that of such a request for text.
            req.finished_len = (req.finished_len or len(req.output_ids)) - 1
            req.finished_reason = FINISH_LENGTH(length=req.finished_len)


class _BudgetGrammar(SglangGrammar):
    """Its masks lead to an end within the budget. It is cut if the model's best token was ruled out on the way."""

    def __init__(self, grammar: SglangGrammar, start: Matcher, budget: int, gate: Any) -> None:
        super().__init__(grammar.masks, start, grammar.grammar_stats)
        self.longest_thought: int | None = None
        self._start = start
        self._budget = budget
        self._gate = gate
        # In a pipeline only the last stage sees logits, yet all must agree. So there any ruled-out token is a cut.
        self._sees_logits = get_parallel().pp_size == 1
        self._count = 0
        self._cut_at: int | None = None
        self._spared: set[int] = set()
        """The hash of each text after which the budget ruled out some tokens, but not the model's best."""

    def is_cut(self) -> bool:
        thought = self.longest_thought
        return self._cut_at is not None or (thought is not None and self._gate.tokens_in_think >= thought)

    def _begin(self, offered: int) -> None:
        """Give the answer the tokens that the thought has left. The wrapper's count includes the `offered` ones."""
        thought = self._gate._num_accepted - offered if self._gate else 0
        with suppress(LimitError):  # A thought that the model may skip can be opened where there is no room for one.
            self.matcher = self._start.fork()
            self.matcher = limited(self._start, self._budget - thought)

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if not self._count and self.matcher.error is None:
            self._begin(len(tokens))
        matcher = self.matcher
        cuts = matcher.ruled_out_by_budget() is not None and hash(matcher.tokens) not in self._spared
        if not super().try_accept_tokens(tokens):
            return False
        if cuts and self._cut_at is None:
            self._cut_at = self._count
        self._count += len(tokens)
        return True

    def rollback(self, k: int) -> None:
        super().rollback(k)
        self._count -= k
        if self._cut_at is not None and self._cut_at >= self._count:
            self._cut_at = None

    def matcher_for_row(self, vocab_mask: torch.Tensor, row: int) -> Matcher:
        if not self._count and self.matcher.error is None:
            self._begin(0)
        matcher = self.matcher
        # Even after a cut, which may be that of a draft: drafts are accepted before their logits are judged.
        if self._sees_logits and (ruled_out := matcher.ruled_out_by_budget()) is not None:
            self.masks.watch(vocab_mask, row, partial(self._judge, hash(matcher.tokens), matcher.bitmask(), ruled_out))
        return matcher

    def _judge(self, text: int, allowed: NDArray[np.int32], ruled_out: NDArray[np.int32], logits: torch.Tensor) -> None:
        scores = logits.repeat(2, 1)
        apply_bitmask(scores, np.stack([allowed, ruled_out]))
        best_allowed, best_ruled_out = scores.amax(1).tolist()
        if best_ruled_out >= best_allowed:  # Equal if the ruled-out token lent its score to end a value.
            self._spared.discard(text)
        else:
            self._spared.add(text)
