"""The commands that a report leads with: they name only the packages that matter, and compile the source builds.

An old release that is resolved today gets dependencies that break it. So the short form has uv resolve at the cell's
date. Where the run doesn't say that a date and a few names are enough, every package is pinned instead.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

from harness.environments.environment import COMPILER
from harness.frameworks import cuda_toolkit, pytorch
from harness.matrix import values
from harness.reporting import install, source_builds
from harness.reporting.install import AND_THEN, Contents
from harness.results.cells import CellResults
from harness.results.facts import Package
from harness.system.architecture import LINUX_64

# micromamba resolves at today's date, and brings the first two with Python. These are the ones whose newer releases
# break old code, so the short form pins them wherever it uses micromamba.
_PINNED_BESIDE_CONDA = ("setuptools", "packaging", "numpy", *pytorch.CONDA_BINDINGS)


@dataclass(frozen=True)
class Step:
    """One command for bash, and what it does."""

    title: str
    command: str


@dataclass(frozen=True)
class Instructions:
    """Steps that make the environment `./cell` in an empty folder, and how it may differ from the tested one."""

    steps: Sequence[Step]
    notes: Sequence[str]


@dataclass(frozen=True)
class _Request:
    """What an installer has to be told, so that it finds a cell's other packages by itself."""

    date: datetime.datetime
    extras: dict[str, str]
    """Each name, such as `jax` or `conda:nccl`, with its extras in brackets or with nothing."""

    def names(self, package: Package) -> bool:
        """Whether a package is one of those that are asked for."""
        if install.is_from_conda(package) and values.CONDA + package["name"] in self.extras:
            return True
        return package["distribution"] in self.extras


def instructions(cell: CellResults, contents: Contents) -> Instructions:
    """Return how to install a cell."""
    builds = source_builds.of_cell(cell, contents)
    built = [build.package for build in builds]
    omitted = [package for package in contents.others if package not in built]
    uses_conda = contents.needs_conda or bool(builds)

    request = _request(cell, contents, omitted, uses_conda)
    if request is None:
        first, last = _pinned_commands(cell, contents, uses_conda)
        notes = ["Every package is pinned to the version that was tested."]
    else:
        first, last = _short_commands(cell, contents, builds, request, uses_conda)
        notes = [_how_exact(request, uses_conda)]

    if builds:
        steps = [Step("Make the environment", AND_THEN.join(first))]
        steps += [Step(build.title, build.command) for build in builds]
        title = "Install the rest, and check the build" if last else "Check the build"
        steps.append(Step(title, AND_THEN.join([*last, *(build.check for build in builds)])))
    else:
        steps = [Step("Make the environment", AND_THEN.join([*first, *last]))]

    notes += [build.note for build in builds if build.note]
    notes += map(install.why_omitted, omitted)
    if contents.platform != LINUX_64.name:
        notes.append(f"These packages are for {contents.platform}.")
    return Instructions(steps, notes)


def _request(cell: CellResults, contents: Contents, omitted: Sequence[Package], uses_conda: bool) -> _Request | None:
    run = cell.representative.run
    planned = run.plan_of(cell.representative.result)
    if planned is None or planned.as_of is None or planned.requested is None:
        return None
    # uv can't learn the dependencies of a package that it doesn't get. Those of the project are among the requested.
    if not all(map(install.is_the_project, omitted)):
        return None

    # The resolver chooses torch and its companions by the cell's CUDA, which uv wouldn't.
    names = [*pytorch.FAMILY, *(values.CONDA + name for name in pytorch.CONDA_TOOLKITS)]
    if uses_conda:
        names += _PINNED_BESIDE_CONDA
    if any(package.get("layer") == COMPILER for package in contents.conda):
        names.append("setuptools")  # It comes with the compiler, though no package may require it.
    extras = dict.fromkeys(names, "")
    for requirement in planned.requested:
        name, bracket, rest = requirement.partition("[")
        extras[name] = _merged_extras(extras.get(name, ""), bracket + rest)

    # An `as-of` of today reaches to midnight, and so past the run.
    date = min(map(datetime.datetime.fromisoformat, (planned.as_of, run.facts.started)))
    return _Request(date, extras)


def _merged_extras(first: str, second: str) -> str:
    if first and second:
        return f"{first.removesuffix(']')},{second.removeprefix('[')}"
    return first or second


def _pinned_commands(cell: CellResults, contents: Contents, uses_conda: bool) -> tuple[list[str], list[str]]:
    """Return the commands that come before the source builds, and those that come after."""
    if uses_conda:
        commands = [install.conda_command(cell, map(install.exact_spec, contents.conda))]
    else:
        commands = [install.venv_command(contents)]
    commands += install.torch_index_commands(contents.wheels)
    if contents.wheels:
        commands.append(install.uv_command("--no-deps", *map(install.pin, contents.wheels)))
    return commands, []


def _short_commands(
    cell: CellResults, contents: Contents, builds: Sequence[source_builds.Build], request: _Request, uses_conda: bool
) -> tuple[list[str], list[str]]:
    """Return the commands that come before the source builds, and those that come after."""
    first = [install.venv_command(contents)]
    if uses_conda:
        first = [install.conda_command(cell, _conda_specs(contents, request))]
    first += install.torch_index_commands(contents.wheels)

    # Another wheel may require a source build, and uv would then compile that without its tools. So those wait.
    bound_names = {name for build in builds for name in build.bound_names}
    first += _dated_commands([wheel for wheel in contents.wheels if wheel["name"] in bound_names], request)

    named = [wheel for wheel in contents.wheels if request.names(wheel)]
    named += [package for package in contents.conda if request.extras.get(package["distribution"] or "")]
    named += [build.package for build in builds]
    return first, _dated_commands(named, request)


def _conda_specs(contents: Contents, request: _Request) -> list[str]:
    specs = [f"{values.PYTHON}={contents.python_series}"]
    has_toolkit = any(_is_toolkit(package) for package in contents.conda)
    for package in contents.conda:
        if package["name"] == cuda_toolkit.CONDA_RELEASE and has_toolkit:
            continue  # The toolkit requires its own release of this.
        if package["distribution"] in pytorch.FAMILY:  # The build says which CUDA it is for.
            specs.append(install.exact_spec(package))
        elif request.names(package) or _is_toolkit(package):
            specs.append(f"{package['name']}=={package['version']}")
    return specs


def _is_toolkit(package: Package) -> bool:
    return package.get("layer") == "toolkit" and package["name"] != cuda_toolkit.CONDA_RELEASE


def _dated_commands(packages: Sequence[Package], request: _Request) -> list[str]:
    """Return the command that installs these and their dependencies, unless there are none."""
    if not packages:
        return []
    requirements = []
    for package in packages:
        name = package["distribution"] or package["name"]
        requirements.append(f"{name}{request.extras.get(name, '')}=={package['version']}")
    # uv would read a date alone in the reader's time zone.
    return [install.uv_command("--exclude-newer", f"{request.date:%Y-%m-%dT%H:%M:%SZ}", *requirements)]


def _how_exact(request: _Request, uses_conda: bool) -> str:
    others = f"The other wheels are the newest of {request.date:%Y-%m-%d}"
    if uses_conda:
        others += ", and the other conda packages are today's"
    return f"The versions that are named were tested. {others}, so they may differ from the tested ones."
