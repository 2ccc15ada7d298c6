"""What a project's folder says of itself without any of it being run."""

import ast
import configparser
import contextlib
import email
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

FIELDS = ("Requires-Python", "Requires-Dist", "Provides-Extra")
"""The lines of a package's metadata that a resolver reads."""


@dataclass(frozen=True)
class Project:
    folder: Path
    extras: tuple[str, ...] = ()
    name: str = ""
    version: str | None = None
    metadata: tuple[str, ...] | None = None
    """None until a build has told it."""
    build_requires: tuple[str, ...] = ()

    def field(self, name: str) -> list[str]:
        return [line.partition(": ")[2] for line in self.metadata or () if line.startswith(f"{name}: ")]

    @property
    def identity(self) -> list[Any]:
        """All that decides its cell's other packages. An edit of the code, or a new version, leaves the lock alone."""
        return [self.name, self.extras, sorted(self.metadata or ())]

    @property
    def all_extras(self) -> list[str]:
        """Those asked for, and those that they ask for in turn."""
        found = list(self.extras)
        own = [each for each in map(Requirement, self.field("Requires-Dist")) if _name(each) == self.name]
        for extra in found:
            named = (name for each in own if _under(each, [extra]) for name in sorted(each.extras))
            found += [name for name in map(canonicalize_name, named) if name not in found]
        return found

    def requirements(self, python: str, extras: Iterable[str] = ()) -> list[Requirement]:
        listed = map(Requirement, self.field("Requires-Dist"))
        return [each for each in listed if _name(each) != self.name and _under(each, ["", *extras], python)]

    def told(self, text: str) -> "Project":
        """With what a wheel's METADATA says."""
        info = email.message_from_string(text)
        lines = tuple(f"{field}: {value}" for field in FIELDS for value in info.get_all(field, ()))
        return replace(self, name=canonicalize_name(info["Name"]), version=info["Version"], metadata=lines)

    def check_extras(self) -> None:
        """An installer only warns of a misspelt one, and the tests would then fail for want of its packages."""
        known = list(map(canonicalize_name, self.field("Provides-Extra")))
        if unknown := [extra for extra in self.extras if extra not in known and self.metadata is not None]:
            way_out = f"Use one of: {', '.join(known)}." if known else "It has none; put the packages in `requires`."
            raise ValueError(f"{self.name} has no extra `{unknown[0]}`. {way_out}")


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _under(requirement: Requirement, extras: Iterable[str], python: str | None = None) -> bool:
    facts = {"python_version": python, "python_full_version": f"{python}.99"} if python else {}
    return not requirement.marker or any(requirement.marker.evaluate(facts | {"extra": each}) for each in extras)


def named(typed: str, start: Path) -> Project:
    """From `PATH` or `PATH[EXTRA,...]`. Raises ValueError."""
    path, _, extras = typed.removesuffix("]").rpartition("[") if typed.endswith("]") else (typed, "", "")
    folder = (start / path.strip()).resolve()
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise ValueError(f"`{path}` has no pyproject.toml or setup.py. Paths start at the matrix file.")
    project = read(folder, tuple(sorted({canonicalize_name(each) for each in re.findall(r"[\w.-]+", extras)})))
    project.check_extras()
    return project


def pyproject(folder: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"can't read {folder / 'pyproject.toml'}: {error}. Mend that file.") from None


def read(folder: Path, extras: tuple[str, ...] = ()) -> Project:
    """Raises ValueError."""
    whole = pyproject(folder)
    try:
        system, keys = whole.get("build-system", {}), whole.get("project")
        needed = list(system.get("requires", ["setuptools"]))
        if system.get("build-backend", "setuptools").startswith("setuptools"):
            needed.append("wheel")  # Before 70.1 it asks for this only once it runs.
        keys = keys or _of_setuptools(folder)
        poetry = whole.get("tool", {}).get("poetry", {})
        name = keys.get("name") or poetry.get("name", "")
        if poetry.keys() & {"dependencies", "extras"}:  # Poetry adds these to what [project] says.
            keys = {**keys, "dynamic": ["dependencies"]}
        static = name and not {"dependencies", "optional-dependencies", "requires-python"} & {*keys.get("dynamic", ())}
        metadata = tuple(_metadata(keys)) if static else None
        return Project(folder, extras, canonicalize_name(name), keys.get("version"), metadata, tuple(needed))
    except (ValueError, TypeError, AttributeError) as error:
        said = str(error).partition("\n")[0]
        raise ValueError(f"can't read the requirements of {folder}: {said}. Mend its pyproject.toml.") from None


def _metadata(keys: Mapping[str, Any]) -> Iterable[str]:
    if python := keys.get("requires-python"):
        yield f"Requires-Python: {SpecifierSet(python)}"
    yield from (f"Requires-Dist: {Requirement(each)}" for each in keys.get("dependencies", ()))
    for extra, listed in keys.get("optional-dependencies", {}).items():
        yield f"Provides-Extra: {(extra := canonicalize_name(extra))}"
        for requirement in map(Requirement, listed):
            own, requirement.marker = requirement.marker, None
            yield f'Requires-Dist: {requirement} ; {f"({own}) and " if own else ""}extra == "{extra}"'


def _of_setuptools(folder: Path) -> dict[str, Any]:
    """As a `[project]` table. Only a setup.py with an extension is taken at its word: it may not run without torch."""
    names = {"install_requires": "dependencies", "extras_require": "optional-dependencies"}
    names |= {"python_requires": "requires-python", "name": "name", "version": "version"}
    config = configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error, UnicodeDecodeError):
        config.read(folder / "setup.cfg", encoding="utf-8")
    keys: dict[str, Any] = {"name": config.get("metadata", "name", fallback=""), "dynamic": ["dependencies"]}
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        tree = ast.parse((folder / "setup.py").read_bytes())
        assigned = {ast.unparse(each.targets[0]): each.value for each in tree.body if isinstance(each, ast.Assign)}
        for call in (each for each in ast.walk(tree) if isinstance(each, ast.Call)):
            given = {each.arg: assigned.get(ast.unparse(each.value), each.value) for each in call.keywords}
            if ast.unparse(call.func).rpartition(".")[2] == "setup":
                whole = "ext_modules" in given and None not in given and not config.has_section("options")
                keys["dynamic"] = [] if whole else ["dependencies"]
                for argument in names.keys() & given.keys():
                    try:
                        keys[names[argument]] = ast.literal_eval(given[argument])
                    except ValueError:
                        keys["dynamic"].append(names[argument])
    return keys
