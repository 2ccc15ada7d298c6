"""One thing that was looked at."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    level: Level
    topic: str
    found: str
    do: str = ""
    """What to do about it. Only what is `ok` may lack this."""
