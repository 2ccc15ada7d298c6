"""`bisect`."""

import contextlib
import dataclasses
import json
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import disk
from harness.bisect import dates, ends, holding, reproduce
from harness.bisect import subject as subjects
from harness.bisect.answer import Answer
from harness.bisect.bisection import Bisection, Narrowed
from harness.bisect.clone import Clone
from harness.bisect.commits import Commits
from harness.bisect.inquiry import Inquiry
from harness.bisect.question import Question
from harness.bisect.subject import Subject
from harness.bisect.trials import Trials
from harness.commands.workspace import RunOptions
from harness.environments.resolve import Resolver
from harness.environments.stock import Stock
from harness.errors import Fault, Interrupted
from harness.gpus import supply as supplies
from harness.gpus.discover import discover
from harness.progress import Progress
from harness.reporting import bisect as answers
from harness.reporting.grid import machine_options, nearby
from harness.runtimes.choose import choose

_FINISHED = "finished"


def bisect(question: Question, options: RunOptions, form: str, fresh: bool, progress: Progress) -> int:
    gpus, name, span = supplies.check_spelling(options.gpus), ends.package(question), ends.dates(question)
    stock = Stock(progress)
    supply = supplies.supply(gpus, False, discover)
    subject = subjects.find(question, None if span else name, stock, supply, progress)
    resolver = stock.resolver(subject.lock)

    with _folder(stock.cache, subject, question, fresh) as folder, contextlib.ExitStack() as stack:
        commits = None
        if question.repo:
            with progress.task("Cloning the repository", slow=True):
                clone = stack.enter_context(contextlib.closing(Clone(question.repo, folder / "clone")))
            commits = Commits(clone, name, stock, resolver, folder / "wheels")
        cell = dates.drifting(subject.cell, name, stock.indexes) if span else subject.cell
        if question.setuptools:
            cell = holding.with_setuptools(cell, name, resolver, min(span.good, span.bad) if span else cell.as_of)
        searched = span or ends.span(question, name, resolver, commits.clone if commits else None)

        runtime = choose(options.runtime, options.base_image, stock.store, progress)
        stack.callback(runtime.close)
        trials = Trials(subject, stock.store, runtime, supply, folder, progress)
        if subject.scenario.gpus or trials.gpus != "none":
            progress.say(f"GPUs: {supply.why}")
        private = [str(stock.cache), str(subject.source), os.path.expanduser("~")]
        answer = Answer(subject.name, runtime.name, trials.gpus, private, notes=list(subject.notes))
        bisection = Bisection(subject, resolver, trials, question.repeat, question.symptom is not None, progress)
        inquiry = Inquiry(subject, bisection, resolver, answer, progress)
        try:
            inquiry.conduct(searched, cell, commits)
            if inquiry.pair:
                _reproduce(answer, subject, resolver, inquiry.pair, folder, options)
        except (KeyboardInterrupt, Interrupted):
            progress.say("Interrupted. The same command carries on from the probes that ended.")
            return Interrupted.exit_status
        if answer.status != Fault.exit_status:
            (folder / _FINISHED).touch()

    if form == "json":
        progress.show(json.dumps(answers.as_json(answer), indent=1))
    if answer.problem:
        for line in (*answer.notes, answer.problem):
            progress.say(line)
    elif form != "json":
        progress.show(answers.markdown(answer) if form == "markdown" else "\n" + answers.table(answer))
    return answer.status


@contextlib.contextmanager
def _folder(cache: Path, subject: Subject, question: Question, fresh: bool) -> Iterator[Path]:
    """The same question gets the same folder. Only a search that was cut short is trusted: a verdict is run anew."""
    asked = dataclasses.replace(question, repeat=1, file=None, target=subject.name)
    key = disk.digest([str(subject.source), vars(asked)])
    folder = cache / "bisect" / key
    with disk.exclusive(cache, f"bisect-{key}"):
        if fresh or (folder / _FINISHED).exists():
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def _reproduce(
    answer: Answer, subject: Subject, resolver: Resolver, pair: Narrowed, folder: Path, options: RunOptions
) -> None:
    cells = reproduce.cells(resolver, pair.good, pair.bad)
    disk.write_text(path := folder / "matrix.yaml", reproduce.matrix(subject, cells, public=False))
    machine = machine_options(answer.runtime, answer.gpus, options.base_image)
    answer.reproduce = shlex.join(["cumatrix", "run", "-f", nearby(path), *machine])
    answer.matrix = reproduce.matrix(subject, cells, public=True)
    if script := subject.scenario.script:
        answer.script = reproduce.shared_path(subject, script)
        answer.source = (subject.source / script).read_text(encoding="utf-8", errors="replace")
