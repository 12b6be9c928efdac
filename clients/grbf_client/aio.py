"""The client and the subscriber for asyncio. Each runs the blocking one on a thread of its own."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from grbf_client.client import Client
from grbf_client.subscriber import Subscriber
from grbf_wire.events import Alert, Result


class _Threaded:
    def __init__(self, kind: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._blocking = self._thread.submit(kind, *arguments, **options)

    async def __aenter__(self) -> Self:
        await asyncio.wrap_future(self._blocking)
        return self

    async def __aexit__(self, *error: object) -> None:
        try:
            await self._call("__exit__", *error)
        finally:
            self._thread.shutdown(wait=False)

    def _call(self, name: str, *arguments: Any, **options: Any) -> Awaitable[Any]:
        work = self._thread.submit(lambda: getattr(self._blocking.result(), name)(*arguments, **options))
        return asyncio.wrap_future(work)


class AsyncClient(_Threaded):
    """Takes the arguments of `Client`, and has each of its methods as one to await."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(Client, *arguments, **options)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        getattr(Client, name)
        return functools.partial(self._call, name)


class AsyncSubscriber(_Threaded):
    """Takes the arguments of `Subscriber`. Use `async for`; a cancelled wait loses no event."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(Subscriber, *arguments, **options)
        self._pending: Awaitable[Alert | Result | None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Alert | Result:
        while True:
            self._pending = self._pending or self._call("poll", 0.2)
            event = await asyncio.shield(self._pending)
            self._pending = None
            if event is not None:
                return event
