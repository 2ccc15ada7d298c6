"""Reading a file of known faults: the built-in one, or a user's own."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import BadInput
from harness.matrix import matcher, validators, values
from harness.matrix.document import Document, suggest
from harness.matrix.model import Keys, Name, Rules, Texts
from harness.matrix.wording import reword
from harness.system import disk


def _canonical(rules: tuple[dict[str, tuple[str, ...]], ...]) -> tuple[dict[str, tuple[str, ...]], ...]:
    """Check each name and value of some rules, and spell the names as a cell does."""
    checked = []
    for rule in rules:
        canonical = {values.axis_name(name): patterns for name, patterns in rule.items()}
        for name, patterns in canonical.items():
            for pattern in patterns:
                values.axis_value(name, pattern)
        checked.append(canonical)
    return tuple(checked)


def _check_web_address(address: str) -> str:
    if not re.fullmatch(r"https?://\S+", address):
        raise ValueError(f"`{address}` is no web address. Give one that starts with https://.")
    return address


Sentence = Annotated[str, Field(min_length=1)]
CheckedRules = Annotated[Rules, AfterValidator(_canonical)]


class DoctorCheck(Keys):
    """When `cumatrix doctor --python` warns of a fault."""

    level: Literal["note", "problem"]
    when: CheckedRules | None = None
    """Rules for the installed packages, where those aren't the fault's `affects`."""
    variables: dict[str, str] = Field(default_factory=dict)
    """Patterns that the shell's variables must match."""
    elsewhere: str | None = None
    """A program that must be first on PATH from another environment."""


class KnownFault(Keys):
    """One fault. docs/reference/reports.md explains the keys."""

    title: Sentence
    messages: Annotated[tuple[Sentence, ...], BeforeValidator(validators.as_list), Field(min_length=1)]
    clues: Texts = ()
    cause: Sentence
    affects: CheckedRules = ({},)
    capability: Annotated[str, Field(pattern=r"^\d+\.\d$")] | None = None
    cure: Sentence
    no_cure: CheckedRules = ()
    scenarios: Texts = ()
    source: Annotated[str, AfterValidator(_check_web_address)] | None = None
    doctor: DoctorCheck | None = None

    def affects_versions(self, versions: matcher.Facts) -> bool:
        """Say whether an environment with these packages and axes can have the fault."""
        return any(matcher.matches(rule, versions) for rule in self.affects)

    @property
    def affected(self) -> list[str]:
        """Each of `affects` in words, with `code` marked as in Markdown."""
        return [_describe(rule) for rule in self.affects]


def _describe(rule: matcher.Rule) -> str:
    parts = []
    for name, patterns in rule.items():
        alternatives = [f"`{name.removeprefix(values.CONDA)} {pattern}`" for pattern in patterns]
        parts.append(" or ".join(alternatives))
    return " with ".join(parts) or "any release"


class _FileKeys(Keys):
    faults: dict[Name, KnownFault]


@functools.cache
def built_in() -> Mapping[str, KnownFault]:
    """Return the faults that come with cumatrix, by name."""
    return read(disk.IMAGES / "faults.yaml")


def read(path: Path) -> dict[str, KnownFault]:
    """Return the faults of a file, by name. Raises BadInput, with a line for each mistake."""
    document = Document(path)
    if not isinstance(document.data, dict):
        raise BadInput(f"{document.where(())}: the file holds no keys. It needs `faults:`, with a fault under it.")
    faults = {}
    try:
        faults = _FileKeys.model_validate(document.data).faults
    except ValidationError as errors:
        for error in errors.errors():
            place = tuple(part for part in error["loc"] if part != "[key]")
            document.add_mistake(place, _reword({**error, "loc": place}))
    document.raise_mistakes()
    return faults


def _reword(error: ErrorDetails) -> str:
    place = error["loc"]
    if error["type"] == "missing":
        return f"`{place[-1]}` is missing. Add it."
    if error["type"] != "extra_forbidden":
        return reword(error)
    models_by_depth: dict[int, type[Keys]] = {1: _FileKeys, 3: KnownFault, 4: DoctorCheck}
    keys = [field.alias or name for name, field in models_by_depth[len(place)].model_fields.items()]
    return f"unknown key `{place[-1]}`. {suggest(str(place[-1]), keys)}"
