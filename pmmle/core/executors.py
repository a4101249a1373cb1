"""Independent jobs, run here or on an executor, with their seeds and a progress bar."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

# Shorter work shows no bar, so quick fits neither flicker nor pay for importing rich.
QUIET_SECONDS = 2.0


@dataclass(frozen=True)
class Runner:
    """Where starts, profiles and bootstrap replicates run, and whether long work shows a bar."""

    executor: Executor | None = None
    progressbar: bool = True

    def __getstate__(self) -> dict[str, Any]:
        # An executor cannot be copied, so a copy runs its jobs where it is.
        return vars(self) | {"executor": None}

    def map[T, R](self, job: Callable[[T], R], items: Iterable[T], title: str) -> list[R]:
        """Return ``[job(item) for item in items]``, in order, wherever the jobs ran."""
        items = list(items)
        if (futures := self._submit(job, items)) is None:
            return list(self.track(map(job, items), title, len(items)))
        try:
            return list(self.track((future.result() for future in futures), title, len(items)))
        finally:
            # After Ctrl-C or an error, leave no queued job behind.
            for future in futures:
                future.cancel()

    def _submit[T, R](self, job: Callable[[T], R], items: list[T]) -> list[Future[R]] | None:
        """Hand the jobs to the executor, if there is one and it still takes any."""
        if self.executor is None:
            return None
        try:
            return [self.executor.submit(job, item) for item in items]
        except Exception:
            # A fit outlives its executor. The error for that has no common class: a closed Dask
            # client raises its own. Errors of the jobs themselves come later, with the results.
            return None

    def track[R](self, results: Iterable[R], title: str, total: int | None = None) -> Iterator[R]:
        """Yield `results`, with a progress bar once they have proved slow."""
        began = time.monotonic()
        pending = iter(results)
        for done, result in enumerate(pending, start=1):
            yield result
            if self.progressbar and done != total and time.monotonic() - began > QUIET_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                with Progress(console=Console(stderr=True), transient=True) as bar:
                    task = bar.add_task(title, total=total, completed=done)
                    for result in pending:
                        bar.advance(task)
                        yield result


#: For work within work that already shows a bar.
QUIET = Runner(progressbar=False)
