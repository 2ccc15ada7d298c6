"""The names of axes, and what a value on one can be."""

import contextlib
import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

PYTHON, CUDA, CONDA = "python", "cuda", "conda:"
NONE, OLDEST, LATEST = "none", "oldest", "latest"

OLDEST_PYTHON = Version("3.7")

_NAME = re.compile(r"(conda:_?)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")


def axis_name(typed: str) -> str:
    """The one spelling of an axis or a package."""
    if not _NAME.fullmatch(typed):
        raise ValueError(f"`{typed}` can't name an axis. Use `python`, `cuda`, a package's name or `conda:NAME`.")
    return typed.lower() if typed.startswith(CONDA) else canonicalize_name(typed)


def version(text: str) -> Version | None:
    with contextlib.suppress(ValueError):  # Also for a number of thousands of digits.
        return Version(text)
    return None


def age(value: str) -> Version:
    """For sorting an axis. What is no release comes first."""
    return version(value.removeprefix("cu")) or Version("0.dev0")


def axis_value(name: str, typed: str) -> str:
    """The one spelling of a value."""
    text = typed.strip()
    if name == CUDA or text.lower() in (NONE, OLDEST, LATEST):
        return text.lower()
    if is_git(text):
        if name == PYTHON or name.startswith(CONDA):
            raise ValueError(f"`{name}` can't come from git. Give a released version.")
        if not re.fullmatch(r"git\+(https?|ssh|git|file)://\S.*", text):
            raise ValueError(f"`{typed}` is no repository. Write git+URL@REF, as in git+https://HOST/NAME@main.")
        if re.match(r"git\+https?://[^/]*@", text):
            raise ValueError("a password in a URL would end up in the lock. Give it to git's credential helper.")
        return text
    if number := version(text):
        return str(number)
    with contextlib.suppress(ValueError):
        specifier = SpecifierSet(f"=={text}" if text[:1].isdigit() and text.endswith(".*") else text)
        if specifier:
            return str(specifier)
    raise ValueError(
        f"`{typed}` is no value for `{name}`. "
        'Give a version, a specifier such as ">=1.8,<2", `oldest`, `latest` or `none`.'
    )


def is_git(value: str) -> bool:
    return value.startswith("git+")


def git_parts(value: str) -> tuple[str, str]:
    """The address, with any `#subdirectory=`, and the ref."""
    url, mark, fragment = value.partition("#")
    found = re.fullmatch(r"(git\+\w+://[^/]*/[^@]*)@(.+)", url)
    return (found[1] if found else url) + mark + fragment, found[2] if found else "HEAD"


def as_specifier(value: str) -> SpecifierSet:
    """The releases that a version or a specifier stands for. A version of two parts is its whole series."""
    number = version(value)
    if number is None:
        return SpecifierSet(value)
    return SpecifierSet(f"=={value}.*" if re.fullmatch(r"\d+(\.\d+)?", value) else f"=={value}")


def exactly(name: str, value: str) -> str:
    """How to write one release on an axis, where two parts would mean the newest patch."""
    return f"=={value}" if name != PYTHON and re.fullmatch(r"\d+(\.\d+)?", value) else value


def settled(name: str, value: str) -> str | None:
    """What a value comes to, if that can be told without asking an index."""
    if name == CUDA or value == NONE:
        return value
    if value in (OLDEST, LATEST) or is_git(value):
        return None
    if name == PYTHON and version(value) and "." in value:
        return value  # The lock holds the patch; the axis keeps the name by which people know a Python.
    clauses = list(as_specifier(value))
    if len(clauses) == 1 and clauses[0].operator == "==" and version(clauses[0].version):
        return clauses[0].version
    return None


def choose(name: str, value: str, releases: Iterable[Version]) -> list[str]:
    """What a value that isn't `settled` comes to, given all releases."""
    found = sorted(set(releases))
    if name == PYTHON:
        found = [release for release in found if release >= OLDEST_PYTHON and not release.is_prerelease]
    if value in (OLDEST, LATEST):
        found = [release for release in found if not release.is_prerelease] or found
        found = found[:1] if value == OLDEST else found[-1:]
    else:
        found = list(as_specifier(value).filter(found))
        if version(value):
            found = found[-1:]
    if name == PYTHON:
        return list(dict.fromkeys(f"{release.major}.{release.minor}" for release in found))
    return [str(release) for release in found]
