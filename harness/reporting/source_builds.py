"""The commands that compile a cell's source builds without cumatrix, from the recipes that its run recorded."""

import shlex
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.frameworks import cuda_toolkit, pytorch
from harness.reporting import install
from harness.reporting.install import AND_THEN, CELL, Contents
from harness.results.cells import CellResults
from harness.results.facts import BuildPackage, Package, RecipeFacts
from harness.system.host_cuda import HOME_VARIABLES
from harness.system.secrets import MASK

_HERE = "\0"
"""It stands for the reader's folder until a value is quoted. No variable can hold this character."""

_CONTINUED = " \\\n  "


@dataclass(frozen=True)
class Build:
    """How to compile one package into `./cell`, once that has the packages in `bound_names`."""

    package: Package
    bound_names: frozenset[str]
    command: str
    check: str
    """A command that fails unless the package works. It needs the cell's other packages."""
    note: str

    @property
    def title(self) -> str:
        """What the command does."""
        return f"Compile {self.package['name']} {self.package['version']}"


def of_cell(cell: CellResults, contents: Contents) -> list[Build]:
    """Return the builds that a reader can repeat, each after those that it is compiled against."""
    recipes = cell.representative.run.facts.recipes or {}
    pending = {}
    for package in contents.others:
        recipe = recipes.get(package.get("recipe", ""))
        if recipe and install.is_from_an_index(package):
            pending[package["name"]] = (package, recipe)

    unavailable = {package["name"] for package in contents.others}
    builds = []
    while ready := [name for name, (_, recipe) in pending.items() if _can_start(recipe, unavailable)]:
        for name in ready:
            builds.append(_build(*pending.pop(name), contents))
            unavailable.remove(name)
    return builds


def _can_start(recipe: RecipeFacts, unavailable: set[str]) -> bool:
    if not all(map(install.is_from_an_index, recipe["wheels"])):
        return False
    return unavailable.isdisjoint(package["name"] for package in (*recipe["bound"], *recipe["wheels"]))


def _build(package: Package, recipe: RecipeFacts, contents: Contents) -> Build:
    name = package["name"]
    tools = f"tools/{name}"
    # The build's wheels stay out of the cell, since it may need an older setuptools than the cell has.
    wheel_folder = f"{tools}/wheels"
    bound_names = {bound["name"] for bound in recipe["bound"]}
    bound_names.update(other["name"] for other in contents.others)
    wheels = []
    for wheel in recipe["wheels"]:
        if wheel["name"] not in bound_names and not pytorch.comes_with_torch(wheel["name"]):
            wheels.append(wheel)

    commands = []
    tool_specs = _tool_specs(recipe)
    if tool_specs:
        commands.append(install.micromamba_command(f"./{tools}", tool_specs))
    if wheels:
        commands.append(install.uv_command("--target", wheel_folder, "--no-deps", *map(install.pin, wheels)))
    # uv's cache could hand back a wheel that was compiled against another torch.
    options = ["--no-deps", "--no-cache", "--no-build-isolation", "--no-binary", name]
    variables = _assignments(recipe, tools, wheel_folder)
    commands.append(_CONTINUED.join(["env", *variables, install.uv_command(*options, install.pin(package))]))

    return Build(
        package=package,
        bound_names=frozenset(bound["name"] for bound in recipe["bound"]),
        command=AND_THEN.join(commands),
        check=shlex.join([f"./{CELL}/bin/python", "-c", recipe["check"].strip()]),
        note=_note(name, recipe, keeps_tools=bool(tool_specs)),
    )


def _tool_specs(recipe: RecipeFacts) -> list[str]:
    names = recipe.get("requested", [tool["name"] for tool in recipe["tools"]])
    tools = [tool for tool in recipe["tools"] if tool["name"] in (*names, cuda_toolkit.CONDA_RELEASE)]
    return [f"{tool['name']}=={tool['version']}" for tool in tools]


def _nvcc(tools: Sequence[BuildPackage]) -> str | None:
    return next((tool["version"] for tool in tools if tool["name"] == "cuda-nvcc"), None)


def _assignments(recipe: RecipeFacts, tools: str, wheel_folder: str) -> list[str]:
    """Return the build's variables as words for the shell. They are those that `BuildFolder` sets."""
    folders = {"TOOLS": f"{_HERE}/{tools}", "CELL": f"{_HERE}/{CELL}"}
    variables: dict[str, str] = {}
    if _nvcc(recipe["tools"]):
        variables |= dict.fromkeys(HOME_VARIABLES, folders["TOOLS"])
    for name, value in recipe["env"].items():
        variables[name] = string.Template(value).safe_substitute(folders)

    wheels = f"{_HERE}/{wheel_folder}"
    variables["PYTHONPATH"] = _joined(variables.get("PYTHONPATH"), wheels)
    path = _joined(f"{folders['CELL']}/bin", f"{wheels}/bin", variables.pop("PATH", None), f"{folders['TOOLS']}/bin")
    return [*_quoted(variables), f'PATH={_quoted_value(path)}:"$PATH"']


def _joined(*folders: str | None) -> str:
    return ":".join(filter(None, folders))


def _quoted(variables: Mapping[str, str]) -> list[str]:
    return [f"{shlex.quote(name)}={_quoted_value(value)}" for name, value in variables.items()]


def _quoted_value(value: str) -> str:
    return '"$PWD"'.join(part and shlex.quote(part) for part in value.split(_HERE))


def _note(name: str, recipe: RecipeFacts, keeps_tools: bool) -> str:
    sentences = []
    if keeps_tools:
        sentences.append(f"Keep ./tools, since {name} may load libraries from there.")
    nvcc = _nvcc(recipe["tools"])
    if nvcc:
        sentences.append(f"On GPUs, {name} needs a driver for CUDA {nvcc.partition('.')[0]} or later.")
    for variable, value in recipe["env"].items():
        if MASK in value:
            sentences.append(f"Give {variable} your own value: the report leaves out secrets.")
    return " ".join(sentences)
