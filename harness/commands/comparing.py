"""`compare`."""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.errors import BadInput
from harness.progress import Progress
from harness.reporting import compare as comparisons
from harness.reporting.grid import nearby
from harness.results import compare as comparing
from harness.results import folder as folders


def compare(words: Sequence[str], run: Path | None, beside: Path, as_json: bool, progress: Progress) -> int:
    """`beside` is the matrix file's folder, which has the latest run."""
    match words:
        case old, new if run is None:
            pairs = comparing.runs(folders.read(folders.named(old, beside)), folders.read(folders.named(new, beside)))
        case axis, old, new:
            folder = folders.named(str(run), beside) if run else folders.latest(beside)
            progress.say(f"The run is {nearby(folder)}.")
            pairs = comparing.along(folders.read(folder), axis, old, new)
        case _:
            raise BadInput("Write `cumatrix compare OLD-RUN NEW-RUN`, or `cumatrix compare AXIS OLD NEW [--run RUN]`.")
    if (status := comparing.exit_status(pairs)) == 2:
        progress.warn("No result has a comparable one on the other side, so this shows nothing.")
    progress.show(json.dumps(comparisons.as_json(pairs), indent=1) if as_json else comparisons.table(pairs))
    return status
