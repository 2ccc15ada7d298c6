"""The exact words of the main outputs. To change them, run these with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
from pathlib import Path

import pytest

from harness.api import reports
from harness.progress import Progress
from harness.reporting import compare
from tests.reporting.made_up import mixed_run

SNAPSHOTS = Path(__file__).parent / "snapshots"


def check_snapshot(name, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(text + "\n", encoding="utf-8")
    assert text + "\n" == (SNAPSHOTS / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["table", "markdown"])
def test_a_report_with_a_regression(name):
    report = reports.report([mixed_run(1, "pass"), mixed_run(2, "fail")], format=name)
    check_snapshot(f"{name}.txt", report.text)


def test_a_table_with_every_detail():
    report = reports.report(mixed_run(), progress=Progress(verbose=True))
    check_snapshot("table-verbose.txt", report.text)


def test_a_constraints_file():
    check_snapshot("constraints.txt", reports.report(mixed_run(), format="constraints", where={"lib": "1.2"}).text)


def test_a_comparison():
    comparison = reports.compare("1.0", "1.1", axis="lib", run=mixed_run())
    check_snapshot("compare.txt", compare.table(comparison.pairs))
