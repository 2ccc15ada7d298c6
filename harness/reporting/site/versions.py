"""The versions by which a reader can find a cell, and the ways in which people spell their names."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import InvalidSpecifier

from harness.frameworks import pytorch
from harness.matrix import matcher, values
from harness.results.cells import CellResults

_CUDA_VARIANT = re.compile(r"cu(\d+)(\d)")


def libraries_of(cell: CellResults) -> list[str]:
    """Return the packages that a cell has axes for, besides torch."""
    names = []
    for axis, value in cell.axes.items():
        if values.is_package(axis) and axis != pytorch.DISTRIBUTION and value != values.NONE:
            names.append(axis.removeprefix(values.CONDA))
    return names


def names_in(cells: Iterable[CellResults]) -> list[str]:
    """Return the names whose versions a reader can ask for."""
    names = [values.CUDA, values.PYTHON, pytorch.DISTRIBUTION]
    for cell in cells:
        names += libraries_of(cell)
    return list(dict.fromkeys(names))


def of_cell(cell: CellResults, names: Sequence[str]) -> dict[str, str]:
    """Return the versions that a cell has of these names, whether or not they are its axes."""
    versions = {axis.removeprefix(values.CONDA): value for axis, value in cell.axes.items() if value != values.NONE}
    # What was installed is exact, where an axis may say only `nightly`, `any` or a commit.
    for package in cell.packages:
        versions[package["distribution"] or package["name"]] = package["version"].partition("+")[0]

    variant = _CUDA_VARIANT.fullmatch(cell.axes.get(values.CUDA, ""))
    versions[values.CUDA] = ".".join(variant.groups() if variant else cell.loaded_cuda)
    return {name: versions[name] for name in names if versions.get(name)}


def conditions_of(rule: matcher.Rule) -> dict[str, list[list[dict[str, str]]]]:
    """Return, for each package of a rule, the alternatives of which one must hold. Each is a list of comparisons."""
    conditions = {}
    for name, patterns in rule.items():
        with contextlib.suppress(InvalidSpecifier):  # Such as a platform, which a reader's versions say nothing of.
            conditions[name.removeprefix(values.CONDA)] = list(map(_comparisons, patterns))
    return conditions


def _comparisons(pattern: str) -> list[dict[str, str]]:
    specifiers = sorted(values.as_specifier(pattern), key=str)
    return [{"operator": part.operator, "version": part.version.removesuffix(".*")} for part in specifiers]


def spellings(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the names that each spelling may mean. A spelling is in lower case, and has no separators."""
    meanings = {"cu": [values.CUDA], "cudatoolkit": [values.CUDA], "py": [values.PYTHON]}
    meanings[pytorch.CONDA_PACKAGE] = [pytorch.DISTRIBUTION]
    for name in names:
        meanings[re.sub(r"[-_.]", "", name)] = [name]
    # People shorten a name of several words to one of them, or to its initials.
    for name in names:
        words = re.split(r"[-_.]", name)
        if len(words) < 2:
            continue
        for short in (*words, "".join(word[:1] for word in words)):
            is_taken = meanings.get(short, [name])[0] in (values.CUDA, values.PYTHON, pytorch.DISTRIBUTION)
            if short.isalpha() and not is_taken:
                meanings.setdefault(short, []).append(name)
    return meanings
