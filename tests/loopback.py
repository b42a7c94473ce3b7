"""A local server that implements the provider formats of Gemini, Anthropic and OpenAI.

with Loopback(lambda system, prompt: "hello") as server:  # sets server.env in os.environ
    make_provider(ModelSettings(spec="openai:any")).complete(request)
server.calls[0].prompt

A child process inherits the variables. `MODELS` contains a model spec for each SDK.
"""

import json
import os
import random
import socket
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

MODELS = ["gemini:loop-1", "anthropic:loop-1", "openai:loop-1"]
PREFLIGHT_PROMPT = "Reply with the word OK."
FAULTS = (429, 500, "hang", "drop")
KEY = "dummy-key-0123456789"


@dataclass
class Response:
    """An exact HTTP response. A `body` that is not bytes or an `EventStream` is sent as JSON.

    An Anthropic message is sent as an event stream if the request asks for one.
    """

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class EventStream:
    """A body of server-sent events, with `interval` seconds before each."""

    events: list
    interval: float = 0.0


@dataclass
class ReceivedCall:
    """One received request. `fault` is the injected fault, or None if the request was answered."""

    provider: str
    model: str
    system: str
    prompt: str
    path: str
    headers: dict
    body: dict
    fault: object = None


class Loopback:
    """Context manager that runs the server, and points the SDKs' environment variables at it.

    A run's preflight requests pass only through `interceptor`. They are answered with "OK", and recorded in
    `preflight_calls`. All other requests that are not intercepted are recorded in `calls`.

    Args:
        answer_prompt: Maps `(system, prompt)` to the reply text or a `Response`. Called from many threads.
        delay: Seconds to wait before each response.
        fault_rate: The probability that a request gets a random one of `faults`.
        faults: HTTP status codes, "hang" (until the client disconnects, so set a short `Transport.timeout`)
            or "drop" (close the connection).
        seed: The seed of the fault injection.
        scripted_faults: The faults of the first requests, in order. An entry may be a `Response` or None.
        version: The model version to report. The default is the requested model.
        interceptor: Called first with every `ReceivedCall`. If it returns a `Response`, that is sent.
    """

    def __init__(
        self,
        answer_prompt,
        *,
        delay=0.0,
        fault_rate=0.0,
        faults=FAULTS,
        seed=0,
        scripted_faults=(),
        version=None,
        interceptor=None,
    ):
        self.answer_prompt = answer_prompt
        self.delay = delay
        self.version = version
        self.fault_rate = fault_rate
        self.faults = faults
        self.scripted_faults = deque(scripted_faults)
        self.interceptor = interceptor
        self.calls = []
        self.preflight_calls = []
        self.max_in_flight = 0
        self._in_flight_count = 0
        self._rng = random.Random(seed)
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        server = _LoopbackServer(("127.0.0.1", 0), _RequestHandler)
        server.loopback = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        self.env = {
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            **dict.fromkeys(["GOOGLE_API_KEY", "GEMINI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"], KEY),
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(server)
        self._cleanup.enter_context(mock.patch.dict(os.environ, self.env))
        self._cleanup.callback(server.shutdown)
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._cleanup.close()

    def handle_call(self, call):
        """Record `call`, and return a `Response`, "hang" or "drop"."""
        if self.interceptor and (response := self.interceptor(call)):
            return response
        if call.prompt == PREFLIGHT_PROMPT:
            self.preflight_calls.append(call)
            return Response(self._make_body(call, "OK"))
        with self._lock:
            if self.scripted_faults:
                call.fault = self.scripted_faults.popleft()
            elif self._rng.random() < self.fault_rate:
                call.fault = self._rng.choice(self.faults)
            self.calls.append(call)
            self._in_flight_count += 1
            self.max_in_flight = max(self.max_in_flight, self._in_flight_count)
        try:
            if self._closing.wait(self.delay):
                return "drop"
            if isinstance(call.fault, int):
                return Response({"error": {"code": call.fault, "message": "injected fault"}}, call.fault)
            if call.fault is not None:
                return call.fault
            reply = self.answer_prompt(call.system, call.prompt)
            return reply if isinstance(reply, Response) else Response(self._make_body(call, reply))
        finally:
            with self._lock:
                self._in_flight_count -= 1

    def _make_body(self, call, text):
        input_tokens = len(call.system + call.prompt) // 4 + 1
        output_tokens = len(text) // 4 + 1
        return BODY_FACTORIES[call.provider](text, self.version or call.model, input_tokens, output_tokens)


def make_gemini_body(text, model="loop-1", input_tokens=10, output_tokens=5):
    """Return the JSON body of a successful `generateContent` response."""
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": input_tokens, "candidatesTokenCount": output_tokens},
        "modelVersion": model,
    }


def make_anthropic_body(text, model="loop-1", input_tokens=10, output_tokens=5):
    """Return the JSON body of a successful Messages API response."""
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
        "model": model,
    }


def make_anthropic_events(message):
    """Return the events that stream `message`. Text and thinking arrive in two deltas each."""
    start = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        block_type, deltas = block["type"], []
        if block_type in ("text", "thinking"):
            deltas = [
                {"type": f"{block_type}_delta", block_type: part}
                for part in (block[block_type][:2], block[block_type][2:])
            ]
            block = block | {block_type: ""}
        elif block_type == "server_tool_use":
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            block = block | {"input": {}}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    return [*events, {"type": "message_delta", **end}, {"type": "message_stop"}]


def make_openai_body(text, model="loop-1", input_tokens=10, output_tokens=5):
    """Return the JSON body of a successful Chat Completions response."""
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
        "model": model,
    }


BODY_FACTORIES = {"gemini": make_gemini_body, "anthropic": make_anthropic_body, "openai": make_openai_body}


def _parse_request(path, body):
    """Return the provider name, the model, the system prompt and the user prompt."""
    model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
    if "contents" in body:
        system = body.get("systemInstruction", {"parts": [{"text": ""}]})["parts"][0]["text"]
        return "gemini", model, system, body["contents"][-1]["parts"][0]["text"]
    content_by_role = {message["role"]: message["content"] for message in body["messages"]}
    if path.endswith("/chat/completions"):
        return "openai", model, content_by_role.get("system", ""), content_by_role["user"]
    return "anthropic", model, body.get("system", ""), content_by_role["user"]


class _LoopbackServer(ThreadingHTTPServer):
    """A server whose listen backlog is large enough for the concurrency tests."""

    request_queue_size = 1024


class _RequestHandler(BaseHTTPRequestHandler):
    """Parses a POST request, and writes the response that `Loopback.handle_call` returns."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # buffers the output, so that headers and body are sent together

    def handle(self):
        with suppress(ConnectionError):  # clients time out, or are killed
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def do_POST(self):
        content_length = int(self.headers["content-length"])
        if len(raw_body := self.rfile.read(content_length)) < content_length:
            raise ConnectionError
        body = json.loads(raw_body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.loopback.handle_call(
            ReceivedCall(*_parse_request(self.path, body), self.path, headers, body)
        )
        if not isinstance(response, Response):
            if response == "hang":
                self.connection.recv(1, socket.MSG_PEEK)
            self.close_connection = True
            return
        content, content_type, interval = response.body, "application/json", 0
        if body.get("stream") and isinstance(content, dict) and content.get("type") == "message":
            content = EventStream(make_anthropic_events(content))
        if isinstance(content, EventStream):
            content_type, interval = "text/event-stream", content.interval
            chunks = [
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in content.events
            ]
        else:
            chunks = [content if isinstance(content, bytes) else json.dumps(content).encode()]
        self.send_response(response.status)
        for name, value in {"content-type": content_type, **response.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(sum(map(len, chunks))))
        self.end_headers()
        for chunk in chunks:
            if interval:
                self.wfile.flush()
                time.sleep(interval)
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass
