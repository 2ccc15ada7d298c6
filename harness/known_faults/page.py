"""The manual's page of known faults. To renew it: `python -m harness.known_faults.page > docs/cures.md`."""

import sys

from harness.known_faults import catalogue
from harness.known_faults.catalogue import KnownFault

_OPENING = """\
<!-- Made from images/faults.yaml, by: python -m harness.known_faults.page > docs/cures.md -->

# Errors and their cures

Search this page for your error. Our report's site and `cumatrix doctor` give the same advice.
[Reported faults](faults.md) says which releases were run, and on what. None of it has been seen on a real GPU.
"""


def render() -> str:
    """Return the page, as Markdown."""
    return "\n".join([_OPENING, *map(_section, catalogue.built_in().values())])


def _section(fault: KnownFault) -> str:
    lines = [f"## {fault.title}", "", "```", *fault.messages, "```", ""]
    lines.append(f"- **Cause.** {fault.cause}")
    lines.append(f"- **Affects** {'; '.join(fault.affected)}.")
    lines.append(f"- **Cure.** {fault.cure}")
    if fault.source:
        lines.append(f"- **Reported in** <{fault.source}>.")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write(render())
