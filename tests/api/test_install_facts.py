import pytest

from harness.api import install_facts
from harness.environments.environment import Environment, Layer, Pin
from harness.jobs.planner import PlannedCell
from harness.matrix.cells import Cell
from harness.matrix.file import built_in_variants
from harness.matrix.model import instant
from harness.matrix.project import Project as Checkout

AS_OF = "2023-06-30"


def requested(*installed, **fields):
    """Return what a run records as the request of a cell that has these packages."""
    pins = [Pin(name, "1.0", "any", "pypi", name, name, distribution=name) for name in installed]
    cell = Cell("3.10", **{"as_of": instant(AS_OF)} | fields)
    return install_facts.requested(PlannedCell(None, cell, {}, Environment((Layer("rest", tuple(pins)),))))


def test_a_run_records_the_names_that_a_cell_asks_for_and_no_address():
    names = requested(
        "held",
        axes={"lib": "1.0", "conda:nccl": "2.12", "absent": "none"},
        requires=("jax[cuda12]<1", "old; python_version < '3.8'", "mine @ git+https://private.example/mine"),
        constraints=("held<2", "not-installed<2"),
    )
    assert names == ["conda:nccl", "jax[cuda12]", "mine", "lib", "held"]


def test_a_projects_requirements_count_as_the_cells(tmp_path):
    metadata = ("Requires-Dist: lib>=1", "Requires-Dist: docs; extra == 'docs'")
    assert requested(project=Checkout(tmp_path, name="mine", metadata=metadata)) == ["mine", "lib"]
    assert requested(project=Checkout(tmp_path, name="mine", metadata=None)) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"as_of": None},
        {"axes": {"pairing": "forced"}},
        {"resolver_options": ("--pre",)},
        {"variant": built_in_variants()["cu126"]},
    ],
)
def test_a_run_records_no_request_if_names_and_a_date_would_give_other_packages(fields):
    assert requested("jax") == []
    assert requested("jax", **fields) is None
