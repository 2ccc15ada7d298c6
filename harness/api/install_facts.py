"""The facts from which a report tells its readers how to install a cell without cumatrix."""

from collections.abc import Iterable, Sequence
from typing import cast

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.environments.environment import Environment, Pin
from harness.frameworks import jax, tensorflow
from harness.jobs.planner import PlannedCell
from harness.matrix import builds, values
from harness.matrix.cells import Cell
from harness.matrix.requires import conda_name
from harness.results.facts import BuildPackage, RecipeFacts
from harness.system.architecture import LINUX_64


def requested(planned: PlannedCell) -> list[str] | None:
    """Name the packages that a cell asks for, as `NAME`, `NAME[EXTRAS]` or `conda:NAME`.

    An installer that is given their locked versions and the cell's date finds the other packages by itself. Where it
    wouldn't, the result is None.
    """
    cell = planned.cell
    environment = planned.locked
    if not isinstance(environment, Environment) or not _follows_from_names_and_date(cell, environment):
        return None
    names = [values.CONDA + conda_name(spec) for spec in cell.conda_specs()]
    names += map(_name_with_extras, _requirements(cell))
    for build in cell.builds.values():
        names += build.binds
    names += [name for name in map(builds.project, cell.constraints_in_force()) if name in environment.versions]
    return list(dict.fromkeys(names))


def _follows_from_names_and_date(cell: Cell, environment: Environment) -> bool:
    if cell.as_of is None or cell.is_forced or cell.prefer or cell.undated or cell.resolver_options:
        return False
    if cell.project and cell.project.metadata is None:
        return False
    # The resolver gives these frameworks the packages of the cell's CUDA, which the cell doesn't name.
    frameworks = (*jax.DISTRIBUTIONS, *tensorflow.DISTRIBUTIONS)
    return not (cell.has_cuda and any(map(environment.provider, frameworks)))


def _requirements(cell: Cell) -> list[Requirement]:
    """List the cell's own requirements and its project's, since a reader installs the project from a checkout."""
    requirements = []
    for requirement in cell.requirements():
        if requirement.marker is None or requirement.marker.evaluate(cell.marker_values):
            requirements.append(requirement)
    if cell.project:
        requirements += cell.project.requirements(cell.python, cell.project_extras(), cell.platform)
    return requirements


def _name_with_extras(requirement: Requirement) -> str:
    name = canonicalize_name(requirement.name)
    if not requirement.extras:
        return name
    return f"{name}[{','.join(sorted(requirement.extras))}]"


def recipes(cells: Sequence[PlannedCell], environments: Sequence[Environment]) -> dict[str, RecipeFacts]:
    """Describe the source builds of these environments, by their recipes' ids."""
    wanted = {environment.id for environment in environments}
    described: dict[str, RecipeFacts] = {}
    for planned in cells:
        if not isinstance(planned.locked, Environment) or planned.locked.id not in wanted:
            continue
        for pin in planned.locked.pins:
            if pin.recipe is None or pin.recipe.id in described:
                continue
            described[pin.recipe.id] = {
                "tools": _packages(pin.recipe.tools),
                "requested": _tool_names(planned.cell, pin),
                "bound": _packages(pin.recipe.bound),
                "wheels": _packages(pin.recipe.wheels),
                "env": dict(pin.recipe.env),
                "check": pin.recipe.check,
            }
    return described


def _tool_names(cell: Cell, pin: Pin) -> list[str]:
    """A tool whose name ends in linux-64 was locked for the cell's own platform."""
    names = map(conda_name, cell.builds[pin.name].tools)
    return [name.replace(f"_{LINUX_64.name}", f"_{cell.platform.name}") for name in names]


def _packages(pins: Iterable[Pin]) -> list[BuildPackage]:
    return [cast(BuildPackage, pin.as_json()) for pin in pins]
