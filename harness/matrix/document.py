"""YAML as it was typed: every scalar stays text, and every value remembers its line."""

import codecs
import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from harness.errors import BadInput

Place = tuple[str | int, ...]

_MOST_VALUES = 200_000  # Aliases can make a small file expand without end.
_DEEPEST = 40


def suggest(word: str, choices: Iterable[str]) -> str:
    """The way out of a misspelling."""
    names = list(choices)
    close = difflib.get_close_matches(word.lower().replace("_", "-"), names, n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."


class Document:
    """A file's data, and the mistakes found in it so far."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """With `text`, the path is only what messages call it."""
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        self._mistakes: dict[tuple[int, str], None] = {}
        self._values = 0
        self._aside: list[Place] = []
        self.data = self._plain(self._compose(self._text() if text is None else text), ())

    def where(self, place: Place) -> str:
        return f"{self.path}:{self._line(place)}"

    def nearest(self, place: Place, otherwise: Place) -> Place:
        """A lone value may stand for a list of one, and then its place has no index."""
        return place if place in self._lines else otherwise

    def mistake(self, place: Place, message: str) -> None:
        self._mistakes[self._line(place), message] = None

    def mistake_at(self, where: str, message: str) -> None:
        self._mistakes[int(where.rpartition(":")[2]), message] = None

    @property
    def mistaken(self) -> bool:
        return bool(self._mistakes)

    def set_aside(self, place: Place) -> None:
        """Delete the innermost key on the way to a place. An item of a list stays, or the others would move."""
        holder, last = self.data, None
        for depth, part in enumerate(place):
            if not isinstance(holder, dict) or part not in holder:
                break
            last, holder = (holder, place[: depth + 1]), holder[part]
        if last:
            del last[0][last[1][-1]]
            self._aside.append(last[1])

    def incomplete(self, under: str | None = None) -> bool:
        """Whether anything was set aside, at all or under that key."""
        return any(under is None or under in place for place in self._aside)

    def lost(self, axis: str) -> bool:
        """Whether that axis may be in what was set aside: itself, `include`, or a misspelt or broken `matrix`."""
        keys = [str(place[-1]) for place in self._aside]
        return bool({axis, "include"} & set(keys) or difflib.get_close_matches("matrix", keys, cutoff=0.7))

    def raise_mistakes(self) -> None:
        if self._mistakes:
            raise BadInput("\n".join(f"{self.path}:{line}: {text}" for line, text in sorted(self._mistakes)))

    def _line(self, place: Place) -> int:
        while place not in self._lines:
            place = place[:-1]
        return self._lines[place]

    def _text(self) -> str:
        try:
            raw = self.path.read_bytes()
        except OSError as error:
            raise BadInput(f"Can't read {self.path}: {error.strerror}. Name a matrix file with -f.") from error
        try:
            return raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise BadInput(f"{self.path}:{line}: this isn't UTF-8 text. Save the file as UTF-8.") from error

    def _compose(self, text: str) -> yaml.Node | None:
        try:
            node: yaml.Node | None = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            # An unclosed bracket or quote is noticed lines after it was opened.
            unclosed = "flow" in (error.context or "") or "quoted" in (error.context or "")
            mark = error.context_mark if unclosed else error.problem_mark
            remedy = "Check the indentation, the brackets and the quotes."
            if "'\\t'" in str(error.problem):
                remedy = "Indent with spaces, not tabs."
            elif "block scalar" in str(error.context) or "character '>'" in str(error.problem):
                remedy = 'Put a specifier in quotes, as in ">=1.8".'
            line = mark.line + 1 if mark else 1
            if "\xa0" in (before := "\n".join(text.split("\n")[:line])):
                line = before.count("\n", 0, before.rindex("\xa0")) + 1
                remedy = "This line has a no-break space, as text from a web page may. Type a plain one."
            elif text.startswith("```"):
                remedy = "Delete the Markdown fence around it."
            raise BadInput(f"{self.path}:{line}: this isn't YAML: {error.problem}. {remedy}") from error
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise BadInput(f"{self.path}:{line}: YAML allows no control character. Delete it.") from error
        except RecursionError as error:
            raise BadInput(f"{self.path}:1: the file is nested too deeply. Flatten it.") from error
        return node

    def _plain(self, node: yaml.Node | None, place: Place) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES or len(place) > _DEEPEST:
            raise BadInput(
                f"{self.where(place)}: the file expands to more than {_MOST_VALUES} values or {_DEEPEST} "
                "levels. Look for an alias that holds itself or many others."
            )
        if node is None or node.tag.endswith(":null"):
            return None
        if node.tag.startswith("!"):
            self.mistake(place, f'YAML reads `{node.tag}` as a tag. Put it in quotes: "{node.tag}".')
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[(*place, index)] = item.start_mark.line + 1
            return [self._plain(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        return node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for other in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(other, yaml.MappingNode) and other is not node:
                        merged |= self._plain(other, place)
                    else:
                        self.mistake(place, "`<<` merges mappings only. Give it the alias of another one.")
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self.mistake(place, "a key here isn't plain text. Check the braces.")
            elif not key.tag.endswith(":merge"):
                here = (*place, key.value)
                first = self._lines.get(here)
                self._lines[here] = key.start_mark.line + 1
                if key.value in own:
                    self.mistake(here, f"`{key.value}` was already given on line {first}. Keep one of them.")
                own[key.value] = self._plain(value, here)
        return merged | own
