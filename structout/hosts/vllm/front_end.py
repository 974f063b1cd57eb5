"""structout in vLLM's HTTP server: `--middleware structout.hosts.vllm.front_end.Middleware`.

A middleware is the one thing that a flag can load into that process.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeAlias

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from structout.errors import StructoutError
from structout.hosts.serving import is_gauge, metric
from structout.hosts.vllm.hooks import FRONT_END_HOOKS, SCHEDULER, check_hooks

__all__ = ["Middleware"]

_Message: TypeAlias = MutableMapping[str, Any]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]

_REFUSAL = "Invalid structured outputs: "
_NESTING = 400
"""Room for the deepest schema that structout takes, and little enough for the recursive code that carries it there."""
_STATS_SECONDS = 2.0


class Middleware:
    """Leaves the judging of constraints to structout, makes a stream's refusal a 400, and adds to `/metrics`."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: _Message, receive: Callable[[], Awaitable[_Message]], send: _Send) -> None:
        if scope["type"] == "lifespan":
            try:
                _take_over_validation(scope["app"].state.args)
            except StructoutError as error:
                await receive()
                return await send({"type": "lifespan.startup.failed", "message": str(error)})
        elif scope["type"] == "http" and scope["method"] == "POST":
            send = _refusing_streams(send)
        elif scope["type"] == "http" and scope["path"].rstrip("/").endswith("/metrics"):
            # Only the plain text format can be added to.
            scope["headers"] = [header for header in scope["headers"] if not header[0].startswith(b"accept")]
            send = _adding(await _metrics(scope["app"].state), send)
        return await self._app(scope, receive, send)


def _take_over_validation(arguments: Any) -> None:
    if arguments.scheduler_cls != SCHEDULER:
        raise StructoutError(f"structout's middleware needs --scheduler-cls {SCHEDULER}")
    check_hooks(FRONT_END_HOOKS)
    params: Any = import_module("vllm.sampling_params")
    xgrammar: Any = import_module("vllm.v1.structured_output.backend_xgrammar")
    theirs = params.SamplingParams._validate_structured_outputs

    def validate(self: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
        if (constraint := self.structured_outputs) is None or tokenizer is None or constraint.all_constraints_none():
            return theirs(self, model_config, config, tokenizer)  # type: ignore[no-any-return]
        params.check_json_nesting(constraint.json)
        params.check_json_nesting(constraint.structural_tag, structural_tag=True)
        if constraint.json_object is False:  # which `from_vllm` reads as no constraint at all
            theirs(self, model_config, config, tokenizer)
        if isinstance(constraint.json, dict):  # msgpack, which carries it to the engine, has no large integers.
            constraint.json = json.dumps(constraint.json)
        return None

    params.SamplingParams._validate_structured_outputs = validate
    params.MAX_STRUCTURED_OUTPUT_JSON_NESTING = _NESTING
    # It is also asked about each structural tag, and whether a response format can stand beside tools.
    xgrammar.validate_xgrammar_grammar = lambda sampling_params: None
    for handler in logging.getLogger("vllm").handlers:
        handler.addFilter(_is_no_refusal)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """vLLM would log a stream's refusal with a traceback and its reason, which may quote the client's schema."""
    return not (record.exc_info and str(record.exc_info[1]).startswith(_REFUSAL))


def _refusing_streams(send: _Send) -> _Send:
    """vLLM answers 200 before a stream's request has reached the engine, so the status waits for the first event."""
    held: _Message | None = None
    is_refused = False

    async def sending(message: _Message) -> None:
        nonlocal held, is_refused
        if message["type"] == "http.response.start" and _is_stream(message):
            held = message
        elif held is not None:
            start, held = held, None
            if refusal := _refusal_in(message.get("body", b"")):
                is_refused = True
                start = _with_headers(start, refusal, b"application/json") | {"status": 400}
                message = {"type": "http.response.body", "body": refusal}
            await send(start)
            await send(message)
        elif not is_refused:
            await send(message)

    return sending


def _is_stream(start: _Message) -> bool:
    return bool(dict(start["headers"]).get(b"content-type", b"").startswith(b"text/event-stream"))


def _refusal_in(event: bytes) -> bytes | None:
    if _REFUSAL.encode() in event:
        data = event.removeprefix(b"data: ").strip()
        with suppress(ValueError, KeyError, TypeError):
            if json.loads(data)["error"]["code"] == 400:
                return data
    return None


def _with_headers(start: _Message, body: bytes, content_type: bytes | None = None) -> dict[str, Any]:
    changed = {b"content-length": b"%d" % len(body)} | ({b"content-type": content_type} if content_type else {})
    return {**start, "headers": [*(pair for pair in start["headers"] if pair[0] not in changed), *changed.items()]}


def _adding(text: bytes, send: _Send) -> _Send:
    start: _Message = {}
    body = b""

    async def sending(message: _Message) -> None:
        nonlocal start, body
        if message["type"] == "http.response.start":
            start = message
            return
        body += message.get("body", b"")
        if not message.get("more_body"):
            body += text if start["status"] == 200 else b""
            await send(_with_headers(start, body))
            await send({"type": "http.response.body", "body": body})

    return sending


async def _metrics(state: Any) -> bytes:
    """An engine answers between two steps. One that is stuck or dead must not take vLLM's own metrics with it."""
    try:
        asked = state.engine_client.engine_core.call_utility_all_async("structout_stats")
        engines = await asyncio.wait_for(asyncio.shield(asked), _STATS_SECONDS)
    except Exception as error:
        logging.getLogger("vllm.structout").warning("structout's statistics are missing from /metrics: %r", error)
        return b""
    registry = CollectorRegistry()
    registry.register(_Collector(dict(engines), state.vllm_config.model_config.served_model_name))
    return bytes(generate_latest(registry))


class _Collector:
    def __init__(self, engines: dict[int, dict[str, float]], model_name: str) -> None:
        self._engines = engines
        self._model_name = model_name

    def collect(self) -> Iterator[Any]:
        for name in next(iter(self._engines.values())):
            kind = GaugeMetricFamily if is_gauge(name) else CounterMetricFamily
            family = kind(*metric(name), labels=["engine", "model_name"])
            for engine, stats in self._engines.items():
                family.add_metric([str(engine), self._model_name], stats[name])
            yield family
