"""What `builds` can hold: a build of one's own, or a built-in one with changes."""

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from harness.matrix import values
from harness.matrix.document import suggest
from harness.matrix.model import Build
from harness.matrix.requires import conda_name


def whole(build: Build, built_in: Mapping[str, Build]) -> Build | None:
    """The build with what `like` names filled in, or None for `none`. Raises ValueError."""
    if build.like == values.NONE:
        return None
    if build.like is not None:
        if build.like not in built_in:
            raise ValueError(f"there is no built-in build `{build.like}`. {suggest(build.like, built_in)}")
        base = built_in[build.like]
        changes = {
            "like": None,
            "tools": tuple({conda_name(spec): spec for spec in (*base.tools, *build.tools)}.values()),
            "requires": tuple({project(each): each for each in (*base.requires, *build.requires)}.values()),
            "binds": tuple(dict.fromkeys((*base.binds, *build.binds))),
            "env": base.env | build.env,
            "check": build.check or base.check,
        }
        build = build.model_copy(update=changes)
    if build.check is None:
        raise ValueError("a build needs a `check`: Python that fails unless it worked, such as `import NAME`.")
    return build


def project(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def without_version(requirement: str) -> str:
    parsed = Requirement(requirement)
    parsed.specifier = SpecifierSet()
    return str(parsed)
