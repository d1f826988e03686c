"""Lets concurrent calls share a commit, and turns away what there is no time for."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from serving.jobs import Job, Outcome

JOBS_A_COMMIT = 1000
# A few seconds of work. A longer queue would only add to every caller's wait.
MAX_WAITING_JOBS = 4000


class OverloadedError(Exception):
    """Nothing was stored; the caller should try again shortly."""


class Batcher:
    """While one transaction runs, the calls that arrive gather for the next.

    `expect` hears of each call that has to wait.
    """

    def __init__(
        self,
        handle: Callable[[Sequence[Job]], list[Outcome]],
        expect: Callable[[Sequence[Job]], None] = lambda jobs: None,
    ) -> None:
        self._handle, self._expect = handle, expect
        self._thread = ThreadPoolExecutor(1, "desk")
        self._waiting: deque[tuple[Sequence[Job], asyncio.Future[list[Outcome]]]] = deque()
        self._load = 0
        self._running: asyncio.Task[None] | None = None

    def check_room(self) -> None:
        if self._load >= MAX_WAITING_JOBS:
            raise OverloadedError

    async def submit(self, jobs: Sequence[Job]) -> list[Outcome]:
        self.check_room()
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._waiting.append((jobs, answer))
        self._load += len(jobs)
        if self._running:
            self._expect(jobs)
        self._running = self._running or loop.create_task(self._run())
        outcomes: list[Outcome] = await answer
        return outcomes

    async def _run(self) -> None:
        while self._waiting:
            calls, jobs = [], list[Job]()
            while self._waiting and len(jobs) < JOBS_A_COMMIT:
                calls.append(self._waiting.popleft())
                jobs += calls[-1][0]
            outcomes = iter(await self._outcomes(jobs))
            self._load -= len(jobs)
            for own, answer in calls:
                theirs = [next(outcomes) for _ in own]
                if not answer.cancelled():
                    answer.set_result(theirs)
        self._running = None

    async def _outcomes(self, jobs: list[Job]) -> list[Outcome]:
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._thread, self._handle, jobs
            )
        except Exception as error:
            return [error] * len(jobs)
