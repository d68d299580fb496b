"""The request handling of `brinco serve`, for an event loop."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, aclosing
from typing import Any

from brinco import Engine, _native
from brinco._options import check_options, encode_options
from brinco.ray.messages import Call, Part, Response


class Service:
    def __init__(
        self, engine: Engine, model_name: str, defaults: Mapping[str, Any], memory_limited: bool = False
    ) -> None:
        options = encode_options(check_options(defaults))
        engine._handle.validate([0], options)  # A wrong default should stop the start, not fail every request.
        self._handle = _native.Service(engine._handle, model_name, options, memory_limited)

    async def answer(self, call: Call) -> AsyncGenerator[Part, None]:
        """Closing it cancels the work."""
        loop, notified = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as cleanup:
            notifier = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            cleanup.callback(os.close, notifier)
            exchange = _native.Exchange(
                self._handle, call.method, call.path, call.body, call.tenant, call.seed, notifier
            )
            cleanup.callback(exchange.close)

            def on_notify() -> None:
                os.eventfd_read(notifier)
                notified.set()

            loop.add_reader(notifier, on_notify)
            cleanup.callback(loop.remove_reader, notifier)
            finished = False
            while not finished:
                await notified.wait()
                notified.clear()
                response, events, finished = exchange.take()
                if response:
                    yield Response(*response)
                    return
                if events is not None:
                    yield events

    async def get(self, path: str) -> Response:
        async with aclosing(self.answer(Call("GET", path))) as parts:
            response = await anext(parts)
        assert isinstance(response, Response)
        return response
