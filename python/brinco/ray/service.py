"""The request handling of `brinco serve`, for an event loop."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, aclosing
from typing import Any

from brinco import Engine, _native
from brinco._options import check_options
from brinco.ray.messages import Call, Part, Response


class Service:
    def __init__(self, engine: Engine, model_name: str, draft_name: str, defaults: Mapping[str, Any]) -> None:
        engine.stream([0], **defaults).cancel()  # so that a wrong default stops the start, and not every request
        self._handle = _native.Service(engine._handle, model_name, draft_name, check_options(defaults))

    async def answer(self, call: Call) -> AsyncGenerator[Part, None]:
        """Closing it cancels the work."""
        loop, rung = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as cleanup:
            bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            cleanup.callback(os.close, bell)
            exchange = _native.Exchange(self._handle, call.method, call.path, call.body, call.tenant, call.seed, bell)
            cleanup.callback(exchange.close)

            def on_ring() -> None:
                os.eventfd_read(bell)
                rung.set()

            loop.add_reader(bell, on_ring)
            cleanup.callback(loop.remove_reader, bell)
            finished = False
            while not finished:
                await rung.wait()
                rung.clear()
                response, events, finished = exchange.take()
                if response:
                    yield Response(*response)
                    return
                if events:
                    yield events

    async def get(self, path: str) -> Response:
        async with aclosing(self.answer(Call("GET", path))) as parts:
            response = await anext(parts)
        assert isinstance(response, Response)
        return response
