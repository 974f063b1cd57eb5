"""structout in vLLM's HTTP server: `--middleware structout.hosts.vllm.front_end.Middleware`.

A middleware is the one thing that a flag can load into that process.
"""

import json
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias

from structout.errors import StructoutError
from structout.hosts.vllm.hooks import FRONT_END_HOOKS, REFUSAL, SCHEDULER, VLLM
from structout.hosts.vllm.metrics import metrics_text

__all__ = ["Middleware"]

_Message: TypeAlias = MutableMapping[str, Any]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]

# The Responses API sends these before the engine has seen the request.
_GREETINGS = (b"event: response.created\n", b"event: response.in_progress\n")
_SHUTDOWN_SECONDS = 5


class Middleware:
    """Leaves the judging of constraints to structout, makes a stream's refusal a 400, and adds to `/metrics`."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: _Message, receive: Callable[[], Awaitable[_Message]], send: _Send) -> None:
        if scope["type"] == "lifespan":
            try:
                _start(scope["app"].state)
            except StructoutError as error:
                await receive()
                return await send({"type": "lifespan.startup.failed", "message": str(error)})
        elif scope["type"] == "http" and scope["method"] == "POST":
            response = _Response(send)
            try:
                return await self._app(scope, receive, response.send)
            except Exception as error:  # The Responses API does not catch an error in its stream.
                if (refusal := _refusal_behind(error)) is None:
                    raise
                return await response.fail(refusal)
        elif scope["type"] == "http" and scope["path"].rstrip("/").endswith("/metrics"):
            # Only the plain text format can be added to.
            scope["headers"] = [header for header in scope["headers"] if not header[0].startswith(b"accept")]
            send = _adding(await metrics_text(scope["app"].state), send)
        return await self._app(scope, receive, send)


def _start(state: Any) -> None:
    if state.args.scheduler_cls != SCHEDULER:
        raise StructoutError(f"structout's middleware needs --scheduler-cls {SCHEDULER}")
    VLLM.check(FRONT_END_HOOKS)
    from structout.hosts.vllm.requests import take_over

    take_over(state.online_renderer.parser, state.args.tool_call_parser)
    for handler in logging.getLogger("vllm").handlers:
        handler.addFilter(_is_no_refusal)
    # On SIGTERM vLLM kills its engine first, and would then wait for ever for the requests that were in it.
    state.server.config.timeout_graceful_shutdown = _SHUTDOWN_SECONDS


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """vLLM would log a stream's refusal with a traceback and its reason, which may quote the client's schema."""
    return not (record.exc_info and _refusal_behind(record.exc_info[1]))


def _refusal_behind(error: BaseException | None) -> str | None:
    """The text of the refusal that an error is, or that it wraps."""
    while error is not None and not str(error).startswith(REFUSAL):
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return None if error is None else str(error)


class _Response:
    """vLLM answers 200 before a stream's request has reached the engine, so the status waits for the first event."""

    def __init__(self, send: _Send) -> None:
        self._send = send
        self._held: list[_Message] = []
        self._events = 0
        self._is_refused = False

    async def send(self, message: _Message) -> None:
        if self._is_refused:
            return
        body = message.get("body", b"")
        self._events += bool(body)
        if _starts_a_stream(message) or (self._held and body.startswith(_GREETINGS)):
            self._held.append(message)
        elif self._held and (refusal := _refusal_in(body)):
            await self._refuse(refusal)
        else:
            while self._held:
                await self._send(self._held.pop(0))
            await self._send(message)

    async def fail(self, reason: str) -> None:
        """End a stream of the Responses API."""
        if self._held:
            await self._refuse({"error": {"message": reason, "type": "BadRequestError", "param": None, "code": 400}})
            return
        event = {"type": "error", "code": "invalid_request", "message": reason, "sequence_number": self._events}
        await self._send(
            {"type": "http.response.body", "body": f"event: error\ndata: {json.dumps(event)}\n\n".encode()}
        )

    async def _refuse(self, refusal: dict[str, Any]) -> None:
        self._is_refused, body = True, json.dumps(refusal).encode()
        await self._send(_with_headers(self._held[0], body, b"application/json") | {"status": 400})
        await self._send({"type": "http.response.body", "body": body})


def _starts_a_stream(message: _Message) -> bool:
    return bool(dict(message.get("headers", ())).get(b"content-type", b"").startswith(b"text/event-stream"))


def _refusal_in(event: bytes) -> dict[str, Any] | None:
    """The error of a server-sent event, if it is a refusal. OpenAI's API and Anthropic's write it alike."""
    if REFUSAL.encode() in event:
        with suppress(ValueError, KeyError, TypeError):
            data: dict[str, Any] = json.loads(event.partition(b"data: ")[2])
            if REFUSAL in data["error"]["message"]:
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
