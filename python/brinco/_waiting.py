"""Waiting for streams in an event loop. All of a loop's streams share one descriptor, and none needs a thread."""

import asyncio
import weakref
from typing import Any, Protocol

from brinco import _native


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class _Waiters:
    """The waiters of one event loop. It holds no reference to the loop while nobody waits."""

    def __init__(self) -> None:
        self.notifier = _native.Notifier()
        self.waiting: dict[asyncio.Future[None], tuple[_native.Stream, bool]] = {}

    def wake(self) -> None:
        self.notifier.clear()
        for future, (stream, whole) in self.waiting.items():
            if not future.done() and stream.poll(whole, self.notifier):
                future.set_result(None)


_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = weakref.WeakKeyDictionary()
_tasks: weakref.WeakKeyDictionary[asyncio.Task[Any], weakref.WeakSet[Cancellable]] = weakref.WeakKeyDictionary()


async def until_ready(stream: _native.Stream, whole: bool) -> None:
    """Returns when stream.result(), if `whole`, or else stream.next() would not block."""
    loop = asyncio.get_running_loop()
    waiters = _loops.get(loop) or _loops.setdefault(loop, _Waiters())
    while not stream.poll(whole, waiters.notifier):
        if not waiters.waiting:
            loop.add_reader(waiters.notifier.fileno(), waiters.wake)
        future = loop.create_future()
        waiters.waiting[future] = (stream, whole)
        try:
            await future
        finally:
            del waiters.waiting[future]
            if not waiters.waiting and not loop.is_closed():
                loop.remove_reader(waiters.notifier.fileno())


def cancel_with_task(stream: Cancellable) -> None:
    """Cancels the stream if the current task is cancelled, whatever that is then awaiting."""
    task = asyncio.current_task()
    if task is None:
        return
    if task not in _tasks:
        _tasks[task] = weakref.WeakSet()
        task.add_done_callback(_cancel_streams)
    _tasks[task].add(stream)


def _cancel_streams(task: asyncio.Task[Any]) -> None:
    for stream in _tasks.pop(task):
        if task.cancelled():
            stream.cancel()
