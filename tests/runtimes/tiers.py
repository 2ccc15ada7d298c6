"""The runtimes in which a test that uses the `anywhere` fixture runs."""

import pytest

IN_EACH_RUNTIME = [
    pytest.param("project", marks=pytest.mark.e2e, id="local"),
    pytest.param("in_docker", marks=pytest.mark.docker, id="docker"),
    pytest.param("in_apptainer", marks=pytest.mark.apptainer, id="apptainer"),
]
"""The fixtures behind `anywhere`."""

UNDER_WINE = pytest.param("under_wine", marks=pytest.mark.wine, id="wine")

_LOCAL_AND_THEN_SLOW = [
    pytest.param("project", marks=pytest.mark.e2e, id="local"),
    pytest.param("in_docker", marks=[pytest.mark.docker, pytest.mark.slow], id="docker"),
    pytest.param("in_apptainer", marks=[pytest.mark.apptainer, pytest.mark.slow], id="apptainer"),
]

slow_in_containers = pytest.mark.parametrize("anywhere", _LOCAL_AND_THEN_SLOW, indirect=True)
"""CI runs the test in the local runtime, and the `slow` session runs it in the containers."""

slow_in_containers_and_wine = pytest.mark.parametrize(
    "anywhere",
    [*_LOCAL_AND_THEN_SLOW, pytest.param("under_wine", marks=[pytest.mark.wine, pytest.mark.slow], id="wine")],
    indirect=True,
)
"""The same, for a test that needs no GPU. Windows cells have none."""
