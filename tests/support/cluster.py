"""A fault for Dask workers. It is here because they must be able to import it."""

import os
import signal
from contextlib import suppress

from distributed import WorkerPlugin


class KillOnce(WorkerPlugin):
    """Kills the first worker that starts a task with this prefix. `mark` is a marker file."""

    def __init__(self, task, mark):
        self.task, self.mark = task, mark

    def transition(self, key, start, finish, **details):
        if finish == "executing" and str(key).startswith(self.task):
            with suppress(FileExistsError):
                self.mark.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
