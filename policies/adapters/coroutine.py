"""Control inversion, for a function that calls its objective itself."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any


class _CoroutineClosed(BaseException):
    """Unwinds the function's stack. It is not an `Exception`, so that the function does not swallow it."""


class Coroutine:
    """Runs `function(yield_request)` in a thread, which pauses at each request until `send` responds.

    Only one side runs at a time. The thread is a daemon, as are any that it starts, so an abandoned
    coroutine never keeps the interpreter alive.
    """

    def __init__(self, function: Callable[[Callable[[Any], Any]], object]) -> None:
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._responses: SimpleQueue[Any] = SimpleQueue()
        self._thread = Thread(target=self._run_function, args=(function,), daemon=True)

    def start(self) -> Any:
        """Start the thread, and return the first request or None. Re-raise the function's exceptions."""
        self._thread.start()
        return self._receive_request()

    def send(self, response: Any) -> Any:
        """Respond to the last request and return the next, as `start` does."""
        self._responses.put(response)
        return self._receive_request()

    def close(self) -> None:
        self._responses.put(_CoroutineClosed())
        self._thread.join(timeout=5)

    def _receive_request(self) -> Any:
        request = self._requests.get()
        if isinstance(request, BaseException):
            raise request
        return request

    def _yield_request(self, request: Any) -> Any:
        self._requests.put(request)
        response = self._responses.get()
        if isinstance(response, _CoroutineClosed):
            raise _CoroutineClosed
        return response

    def _run_function(self, function: Callable[[Callable[[Any], Any]], object]) -> None:
        try:
            function(self._yield_request)
            self._requests.put(None)
        except _CoroutineClosed:
            pass
        except BaseException as error:
            self._requests.put(error)
