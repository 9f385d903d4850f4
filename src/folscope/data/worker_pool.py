"""Worker processes that end with the process that started them, even if that is killed."""

import os
import threading
import time

from joblib import Parallel


def pool(workers: int) -> Parallel:
    """Start worker processes that yield their results in order."""
    return Parallel(workers, return_as="generator", idle_worker_timeout=5, initializer=_watch, initargs=(os.getpid(),))


def _watch(parent: int) -> None:
    def end_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two, and an orphan keeps its parent's number
        threading.Thread(target=end_when_orphaned, daemon=True).start()
