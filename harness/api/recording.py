"""The last step of `run` and `collect`: storing results as they come, and telling the caller of them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from harness.errors import Interrupted
from harness.jobs.job import Job
from harness.progress import Progress
from harness.reporting.progress_lines import ProgressLines
from harness.results.folder import Run
from harness.results.judge import Result
from harness.results.recorder import Recorder
from harness.scheduling.protocol import ClusterReport
from harness.system.stop import StopSignal

OnResult = Callable[[Result], None]
"""Takes each result as it comes."""
OnSuite = Callable[[Run, str], None]
"""Takes the run so far and a suite's name, once that suite has all the results that it will get."""

_VERBOSE_LOG_LINES = 60


class Recording:
    """Passes each job's results to the recorder, the progress display and the caller's functions."""

    def __init__(
        self, recorder: Recorder, progress: Progress, on_result: OnResult | None = None, on_suite: OnSuite | None = None
    ) -> None:
        self._recorder = recorder
        self._progress = progress
        self._on_result = on_result
        self._on_suite = on_suite
        self._lines = ProgressLines(recorder.jobs, progress.verbose)
        self._suites_told: set[str] = set()
        self._keyboard_interrupt: KeyboardInterrupt | None = None

    @contextlib.contextmanager
    def results(self, stop_signal: StopSignal) -> Iterator[Callable[[Job, Sequence[Result]], None]]:
        """Yield the function that takes a job's results. A stop ends the block early, and is no error."""
        try:
            for line in self._lines.at_the_start():
                self._progress.say(line)
            with self._progress.task("Results", self._recorder.job_count) as set_completed:

                def add(job: Job, results: Sequence[Result]) -> None:
                    self._add(job, results)
                    set_completed(self._recorder.jobs_ended)

                yield add
        except Interrupted:
            pass
        except KeyboardInterrupt as interrupt:
            # Our command line turns Ctrl-C into a request on its signal. Any other program wants the exception.
            if not stop_signal.requested:
                self._keyboard_interrupt = interrupt

    def finish(self, cluster: ClusterReport | None, clean_up: Callable[[], None]) -> Run:
        """Store and return the run. `clean_up` is called only once nothing more is needed in order to resume it."""
        run = self._recorder.finish(cluster)
        if run.facts.finished:
            if run.stored:
                clean_up()
            for suite in run.suite_names:
                if self._on_suite and suite not in self._suites_told:
                    self._on_suite(run, suite)
        if self._keyboard_interrupt:
            raise self._keyboard_interrupt
        return run

    def _add(self, job: Job, results: Sequence[Result]) -> None:
        results = self._recorder.add(job, results)
        self._show_progress(job, results)
        if self._on_result:
            for result in results:
                self._on_result(result)
        if self._on_suite and self._recorder.is_complete(job.suite):
            self._suites_told.add(job.suite)
            self._on_suite(self._recorder.so_far, job.suite)

    def _show_progress(self, job: Job, results: Sequence[Result]) -> None:
        for line in self._lines.for_job(job, results):
            self._progress.say(line)

        unexpected = [result for result in results if not result.expected]
        if self._progress.verbose and unexpected:
            log = self._recorder.so_far.excerpt(unexpected[0].log, passed=False) or ""
            last_lines = log.splitlines()[-_VERBOSE_LOG_LINES:]
            self._progress.say("\n".join(f"  | {line}" for line in last_lines))
