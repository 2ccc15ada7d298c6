"""Our own report, held against the known faults."""

import pytest

from harness.known_faults import catalogue
from harness.reporting.diagnosis import diagnose, versions_in
from harness.results import reading
from harness.results.merge import merge
from harness.system import disk


@pytest.fixture(scope="module")
def published():
    return merge(reading.read_all(disk.PACKAGE.parent / "reports/report.json").runs)


def test_every_failure_that_we_publish_has_a_cause_and_a_cure(published):
    explained = diagnose(published).names
    failures = [entry for entry in published.entries if entry.result.outcome == "fail"]
    assert failures
    assert [(entry.result.suite, entry.result.scenario) for entry in failures if entry not in explained] == []


def test_no_fault_is_said_to_affect_versions_in_which_its_scenario_passed(published):
    diagnoses = diagnose(published)
    faults_by_job = {(entry.result.suite, entry.result.scenario): name for entry, name in diagnoses.names.items()}
    contradicted = []
    for entry in published.entries:
        name = faults_by_job.get((entry.result.suite, entry.result.scenario))
        if name and entry.result.outcome == "pass" and diagnoses.faults[name].affects_versions(versions_in(entry)):
            contradicted.append((name, entry.result.axes))
    assert contradicted == []


def test_every_built_in_fault_is_in_the_report_that_we_publish(published):
    assert list(diagnose(published).faults) == list(catalogue.built_in())


def test_every_result_that_we_publish_says_what_it_checks(published):
    assert {entry.result.scenario for entry in published.entries if not entry.about} == set()
