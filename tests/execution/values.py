"""Jobs and evidence as plain values, for tests that start no process."""

from pathlib import Path

from harness.environments.environment import Environment, Layer, Pin
from harness.execution import output
from harness.execution.cell_records import CellRecords
from harness.execution.evidence import Evidence
from harness.execution.exceptions import RaisedException
from harness.execution.pytest_report import PytestReport, ReportedTest
from harness.gpus.assignment import GpuAssignment
from harness.jobs.job import Job
from harness.matrix.model import Scenario
from harness.runtimes.ending import Ending

TIMEOUT_SECONDS = 60
TIMED_OUT = None
"""The `code` of a process that ran past its timeout."""


def make_environment(python_sha256="a" * 64, **versions):
    """Return an environment with Python and a wheel of each of these packages."""
    python = Pin("python", "3.8.19", "0", "conda-forge/linux-64", "python.conda", python_sha256)
    layers = [Layer("interpreter", (python,))]
    for name, version in versions.items():
        filename = f"{name}-{version}-py3-none-any.whl"
        wheel = Pin(name, version, "py3-none-any", "pypi", filename, "b" * 64, distribution=name)
        layers.append(Layer(name, (wheel,)))
    return Environment(tuple(layers))


def make_job(keys=None, **fields):
    """Return a job whose scenario has these keys of the matrix file. By default it is a script."""
    keys = {"timeout": TIMEOUT_SECONDS, **(keys or {})}
    if not {"command", "pytest", "script"} & set(keys):
        keys["script"] = "s.py"
    defaults = {
        "order": 0,
        "suite": "suite",
        "name": "s",
        "scenario": Scenario.model_validate(keys),
        "source": Path(),
        "axes": {},
        "label": "a cell",
        "environment": make_environment(),
        "gpus": GpuAssignment(),
    }
    return Job(**defaults | fields)


def traceback(exception):
    return f'Traceback (most recent call last):\n  File "s.py", line 1, in <module>\n    main()\n{exception}\n'


def ended(code, log="", symptom=None, supervisor=None, **fields):
    """Return the evidence of a process that ended with this code. `supervisor` is what else the supervisor saw."""
    ending = Ending(code, seconds=1, **(supervisor or {}))
    symptom_lines = {"": output.find_symptom(log, symptom)}
    return Evidence(ending, output=output.parse(log.splitlines()), symptom_lines=symptom_lines, **fields)


def exception_of(line, **fields):
    """Return the exception that Python prints as this line."""
    name, _, message = ("AssertionError: " + line if line.startswith("assert ") else line).partition(": ")
    return RaisedException(name, message, **fields)


def recorded(*exceptions, how="uncaught", worker=False):
    """Return the records of Python processes that these exceptions ended."""
    records = [{"kind": "start", "standard_library": "/cell/lib/python3.8"}]
    for exception in exceptions:
        test_id = exception.line if how == "test" else ""
        fields = {"how": how, "worker": worker, "test": test_id, "exception": exception.as_json()}
        records.append({"kind": "exception", **fields})
    return CellRecords(records)


def passed(test_id):
    return ReportedTest(test_id, "pass")


def failed(test_id, exception="AssertionError", **fields):
    return ReportedTest(test_id, "fail", exception, exception=exception_of(exception), **fields)


def session(code, *tests, finish="whole", running=None, running_since=0, log="", left=None, **fields):
    """Return the evidence of a pytest session. One that ends inside a test has no `finish`.

    `left` are the tests that it collected and didn't reach, if that is known.
    """
    collected = None
    if left is not None:
        collected = tuple(filter(None, [*(test.id for test in tests), running, *left]))
    report = PytestReport(tests, running, running_since, None if running else finish, log, collected)
    return ended(code, log, pytest=report, **fields)
