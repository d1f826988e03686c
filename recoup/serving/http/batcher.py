"""Lets concurrent calls share a commit, and turns away what there is no time for."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

J = TypeVar("J")
R = TypeVar("R")

JOBS_A_COMMIT = 1000
# A few seconds of work. A longer queue would only add to every caller's wait.
MAX_WAITING_JOBS = 4000
# After answering this many calls at once, the next commit waits this long for as many again.
_CROWD, _PATIENCE_SECONDS = 4, 0.004
# Past this many, more in a commit make each hardly cheaper.
_ENOUGH_JOBS = 100


class OverloadedError(Exception):
    """Nothing was stored; the caller should try again shortly."""


class Batcher(Generic[J, R]):
    """While one transaction runs, the calls that arrive gather for the next."""

    def __init__(self, handle: Callable[[Sequence[J]], Sequence[R]]) -> None:
        self._handle = handle
        self._thread = ThreadPoolExecutor(1, "batcher")
        self._waiting: deque[tuple[Sequence[J], asyncio.Future[list[R | Exception]]]] = deque()
        self._load, self._expected, self._all_here = 0, 0, asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    def check_room(self) -> None:
        if self._load >= MAX_WAITING_JOBS:
            raise OverloadedError

    async def submit(self, jobs: Sequence[J]) -> list[R | Exception]:
        self.check_room()
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._waiting.append((jobs, answer))
        self._load += len(jobs)
        if len(self._waiting) >= self._expected:
            self._all_here.set()
        self._running = self._running or loop.create_task(self._run())
        outcomes: list[R | Exception] = await answer
        return outcomes

    async def _run(self) -> None:
        while self._waiting:
            calls, jobs = [], list[J]()
            while self._waiting and len(jobs) < JOBS_A_COMMIT:
                calls.append(self._waiting.popleft())
                jobs += calls[-1][0]
            outcomes = iter(await self._outcomes(jobs))
            self._load -= len(jobs)
            for own, answer in calls:
                theirs = [next(outcomes) for _ in own]
                if not answer.cancelled():
                    answer.set_result(theirs)
            await self._await_company(len(calls))
        self._running = None

    async def _await_company(self, answered: int) -> None:
        """A billing run's callers come straight back, and one commit for all costs least."""
        if answered < max(_CROWD, len(self._waiting)) or self._load >= _ENOUGH_JOBS:
            return
        self._expected = answered + len(self._waiting)
        self._all_here.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._all_here.wait()

    async def _outcomes(self, jobs: list[J]) -> Sequence[R | Exception]:
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._thread, self._handle, jobs
            )
        except Exception as error:
            return [error] * len(jobs)
