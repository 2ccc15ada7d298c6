"""The parts of every command that installs a cell without cumatrix, and the one-line command that pins all of it.

The commands use uv, because pip 24.1 and later reject the metadata of some old releases.
"""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.environments.environment import COMPILER, CONDA_FORGE, GIT, NAMED_INDEX, PROJECT, PYPI
from harness.frameworks import pytorch
from harness.matrix import values
from harness.results.cells import CellResults
from harness.results.facts import BuildPackage, Package

CELL = "cell"
"""The folder of the environment that the commands make."""

AND_THEN = " &&\n"

_SHORT_COMMIT = 12


@dataclass(frozen=True)
class Contents:
    """A cell's packages, by how a reader gets them. In each list, those on an axis come first."""

    python: Package
    conda: Sequence[Package]
    wheels: Sequence[Package]
    others: Sequence[Package]
    """Those that no public index has in the tested form, such as source builds."""

    @property
    def python_series(self) -> str:
        """The interpreter's major and minor version, such as `3.10`."""
        return ".".join(self.python["version"].split(".")[:2])

    @property
    def platform(self) -> str:
        """The platform of the packages, such as `linux-64`."""
        return self.python["source"].partition("/")[2]

    @property
    def needs_conda(self) -> bool:
        """Whether it has conda packages besides Python and a compiler, which a reader can get elsewhere."""
        return any(package.get("layer") not in ("interpreter", COMPILER) for package in self.conda)


def contents_of(cell: CellResults) -> Contents | None:
    """Sort a cell's packages. The result is None for a run with `--in-env`, whose environment wasn't ours."""
    conda = []
    wheels = []
    others = []
    for package in sorted(cell.packages, key=lambda package: (not _is_on_an_axis(cell, package), package["name"])):
        if is_from_conda(package):
            conda.append(package)
        elif is_from_an_index(package) and not package.get("recipe"):
            wheels.append(package)
        else:
            others.append(package)
    for package in conda:
        if package["name"] == values.PYTHON:
            return Contents(package, conda, wheels, others)
    return None


def pinned_line(cell: CellResults, contents: Contents) -> str:
    """Return one line that makes `./cell` with every conda package and wheel pinned, and without the `others`."""
    commands = [venv_command(contents)]
    if contents.needs_conda:
        commands = [conda_command(cell, map(exact_spec, contents.conda))]
    if contents.wheels:
        commands.append(uv_command("--no-deps", *torch_backend_options(contents.wheels), *map(pin, contents.wheels)))
    return " && ".join(commands)


def pin(package: Package | BuildPackage) -> str:
    """Return the requirement for one release."""
    return f"{package['name']}=={package['version']}"


def exact_spec(package: Package) -> str:
    """Return the spec for one build of a conda package."""
    return f"{package['name']}={package['version']}={package['build']}"


def venv_command(contents: Contents) -> str:
    """Return the command that makes an empty `./cell`."""
    return shlex.join(["uv", "venv", "--python", contents.python_series, CELL])


def micromamba_command(prefix: str, arguments: Iterable[str]) -> str:
    """Return the command that installs packages from conda-forge into a new folder."""
    return shlex.join(
        ["micromamba", "create", "-y", "-p", prefix, "--override-channels", "-c", CONDA_FORGE, *arguments]
    )


def conda_command(cell: CellResults, arguments: Iterable[str]) -> str:
    """Return the command that makes `./cell` from conda packages."""
    command = micromamba_command(f"./{CELL}", arguments)
    if not cell.loaded_cuda:
        return command
    # With this variable, CUDA packages install on a machine that has no driver too.
    return f"CONDA_OVERRIDE_CUDA={shlex.quote('.'.join(cell.loaded_cuda))} {command}"


def uv_command(*arguments: str) -> str:
    """Return the command that installs wheels with the Python of `./cell`."""
    return shlex.join(["uv", "pip", "install", "--python", f"./{CELL}", *arguments])


def torch_index_commands(wheels: Sequence[Package]) -> list[str]:
    """Return the command that installs the wheels from PyTorch's own index, unless there are none.

    They get a command of their own, and later ones find them installed. Otherwise uv would take Triton from there too,
    and would go by that index's upload times, which may be long after a release.
    """
    from_there = [wheel for wheel in wheels if wheel["source"].startswith(pytorch.INDEX)]
    if not from_there:
        return []
    return [uv_command("--no-deps", *torch_backend_options(from_there), *map(pin, from_there))]


def _is_on_an_axis(cell: CellResults, package: Package) -> bool:
    return package["distribution"] in cell.axes or package["name"] in cell.axes or package["name"] == values.PYTHON


def is_from_conda(package: Package) -> bool:
    """Whether a package came from conda-forge."""
    return package["source"].startswith(CONDA_FORGE)


def is_from_an_index(package: Package | BuildPackage) -> bool:
    """Whether a package is a release on PyPI or on PyTorch's own index."""
    if pytorch.is_nightly_source(package["source"]):
        return False
    return package["source"].partition("/")[0] in (PYPI, pytorch.INDEX)


def is_the_project(package: Package) -> bool:
    """Whether a package is the project under test."""
    return package["source"] == PROJECT


def python_version(packages: Sequence[Package]) -> str | None:
    """Return the version of the Python among these packages."""
    for package in packages:
        if package["name"] == values.PYTHON:
            return package["version"]
    return None


def torch_backend_options(packages: Sequence[Package]) -> list[str]:
    """Return the options that point uv at PyTorch's own index, if any of the packages came from there."""
    for package in packages:
        if package["source"].startswith(pytorch.INDEX):
            return ["--torch-backend", package["source"].partition("/")[2]]
    return []


def why_omitted(package: Package) -> str:
    """Explain why no index has a package as it was tested."""
    if package["source"] == GIT:
        reason = f"it was built from commit {package['build'][:_SHORT_COMMIT]}"
    elif is_from_an_index(package):
        reason = "it has to be compiled against these packages, as `cumatrix build` does"
    elif package["source"].startswith(NAMED_INDEX):
        reason = f"it came from the index `{package['source'].partition('/')[2]}`"
    elif pytorch.is_nightly_source(package["source"]):
        reason = f"it is in the folder {package['source'].partition('/')[2]} of PyTorch's index, for about 60 days"
    elif is_the_project(package):
        reason = "it came from a checkout"
    else:
        reason = "it came from a local file"
    return f"{package['name']} {package['version']} isn't included: {reason}."
