"""The shipped matrix tells the readers of its report what each result is about."""

import pytest

from harness.matrix import file
from tests.scenarios.conftest import ROOT

SUITES = file.read(ROOT / "matrix.yaml").suites


@pytest.mark.parametrize("suite", SUITES)
def test_each_scenario_has_a_description_that_no_other_in_its_suite_has(suite):
    """A YAML merge copies the description too, so one is easily shared by mistake."""
    descriptions = {name: scenario.description for name, scenario in SUITES[suite].scenarios.items()}

    assert [name for name, description in descriptions.items() if not description] == []
    assert len(set(descriptions.values())) == len(descriptions), descriptions
