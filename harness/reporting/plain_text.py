"""Plain-text tables, paragraphs and command options that fit a terminal."""

import textwrap
from collections.abc import Mapping, Sequence

import tabulate

from harness.matrix import values
from harness.runtimes.names import WINE
from harness.system.text import inert

WIDTH = 100

_COLUMN_GAP = 2

# tabulate offers no argument for this. By default it widens every header by two columns.
tabulate.MIN_PADDING = 0


def grid(headers: Sequence[str], rows: Sequence[Sequence[str]], keys: int = 0) -> str:
    """Return a table. Columns that don't fit go into further tables, each of which repeats the first `keys` columns."""
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    tables = [list(range(keys))]
    for column in range(keys, len(headers)):
        columns = tables[-1]
        width = sum(widths[index] + _COLUMN_GAP for index in columns) + widths[column]
        if len(columns) > keys and width > WIDTH:
            tables.append(list(range(keys)))
        tables[-1].append(column)
    return "\n\n".join(_draw(headers, rows, columns) for columns in tables)


def _draw(headers: Sequence[str], rows: Sequence[Sequence[str]], columns: Sequence[int]) -> str:
    def pick(row: Sequence[str]) -> list[str]:
        return [row[column] for column in columns]

    # With number parsing, Python 3.10 would be shown as 3.1.
    return tabulate.tabulate(list(map(pick, rows)), pick(headers), disable_numparse=True)


def paragraph(text: str, indent: int = 0) -> str:
    """Wrap text with a hanging indent. A path or a flag is never broken, so that it can be copied."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def fitted(text: str, indent: int = 0, hanging: int = 2) -> str:
    """As `paragraph`, for what a scenario printed or named. Even a word is broken, if no line could hold it."""
    return textwrap.fill(
        inert(text),
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_on_hyphens=False,
    )


def machine_options(runtime: str, gpus: str, base_image: str | None) -> list[str]:
    """Return the options that make a command run on the same runtime and GPUs as a result did."""
    if runtime == WINE:  # The cell's platform chooses it.
        return []
    options = ["--runtime", runtime]
    if gpus == "simulated":
        options += ["--gpus", "simulated"]
    elif gpus == "real":
        options += ["--gpus", "all"]  # `auto` might simulate.
    if base_image and runtime != "local":
        options += ["--base-image", base_image]
    return options


def where_options(axes: Mapping[str, str]) -> list[str]:
    """Return the `--where` options that select this cell and no other."""
    options = []
    for axis, value in axes.items():
        # An exact version starts with `==`, which then serves as the option's own `=` too.
        options += ["--where", f"{axis}={values.exactly(axis, value)}".replace("===", "==")]
    return options
