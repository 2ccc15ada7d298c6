"""The one matcher behind `exclude`, `when`, `known-bad` and `--where`."""

import re
from collections.abc import Mapping, Sequence

from harness.matrix import values

Rule = Mapping[str, Sequence[str]]
"""For each name, the values and specifiers of which one must hold."""

Facts = Mapping[str, Sequence[str]]
"""For each name, its value, and then any words that chose that value, such as `latest`. Python's patch is last."""


def matches(rule: Rule, facts: Facts) -> bool:
    return all(
        any(_holds(name, pattern, facts.get(name, [values.NONE])) for pattern in patterns)
        for name, patterns in rule.items()
    )


def _holds(name: str, pattern: str, known: Sequence[str]) -> bool:
    if pattern in known:
        return True
    if name == values.CUDA or pattern in (values.NONE, values.OLDEST, values.LATEST) or values.is_git(pattern):
        return False
    # A Python is 3.10 to a rule that speaks of minor versions, and its locked patch to one that names a patch.
    exact = name == values.PYTHON and re.search(r"\d\.\d+\.\d", pattern) and values.version(known[-1])
    number = exact or values.version(known[0])
    return number is not None and values.as_specifier(pattern).contains(number, prereleases=True)
