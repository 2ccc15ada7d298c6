import dataclasses

import pytest

from harness.api import reports
from harness.errors import BadInput
from harness.known_faults import catalogue
from harness.reporting.diagnosis import diagnose
from harness.results.merge import merge
from tests.reporting.made_up import environment, mixed_run, result, run_of

NO_BACKEND = "MisconfigurationException: No supported gpu backend found!"


@pytest.mark.parametrize(
    ("scenario", "version", "reason", "expected"),
    [
        ("gpu-backend-uuid", "1.8.6", NO_BACKEND, ["lightning-uuids"]),
        ("their-own", "1.8.6", NO_BACKEND, []),
        ("gpu-backend-uuid", "2.5.0", NO_BACKEND, []),
        ("gpu-backend-uuid", "1.8.6", "ImportError: no numpy", []),
    ],
)
def test_a_failure_is_a_known_fault_only_with_its_scenario_its_versions_and_its_message(
    scenario, version, reason, expected
):
    failure = result("fail", scenario=scenario, reason=reason, environment="e")
    run = run_of([failure], environments={"e": environment(**{"pytorch-lightning": version})})
    diagnoses = diagnose(merge([run]))
    assert list(diagnoses.names.values()) == list(diagnoses.faults) == expected


def test_a_publishers_own_fault_explains_its_failures():
    own = {"title": "T", "messages": "no backend", "cause": "C", "cure": "C", "scenarios": "finds"}
    report = dataclasses.replace(merge([mixed_run()]), own_faults={"own": catalogue.KnownFault.model_validate(own)})
    assert [(entry.result.axes, name) for entry, name in diagnose(report).names.items()] == [({"lib": "1.1"}, "own")]


@pytest.mark.parametrize("format_name", ["html", "markdown"])
def test_faults_that_cannot_be_used_are_refused_before_anything_is_written(tmp_path, format_name):
    with pytest.raises(BadInput, match="--faults"):
        reports.report(mixed_run(), format=format_name, faults=tmp_path / "absent.yaml", out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
