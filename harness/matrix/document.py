"""YAML as it was typed: every scalar stays text, and every value remembers its line."""

import codecs
import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from harness.errors import BadInput

Place = tuple[str | int, ...]

LARGEST = 1_000_000
"""Bytes in a file."""

# Aliases can make a small file expand without end.
_MOST_VALUES, _MOST_CHARACTERS, _DEEPEST = 100_000, 10_000_000, 40
_QuickLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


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
            with self.path.open("rb") as file:
                raw = file.read(LARGEST + 1)
        except OSError as error:
            raise BadInput(f"Can't read {self.path}: {error.strerror}. Name a matrix file with -f.") from error
        if len(raw) > LARGEST:
            raise BadInput(f"{self.path} is larger than {LARGEST:,} bytes. Split it, or use specifiers and anchors.")
        try:
            return raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise BadInput(f"{self.path}:{line}: this isn't UTF-8 text. Save the file as UTF-8.") from error

    def _measure(self, text: str) -> None:
        """Refuse what would expand past the limits, before any of it is built."""
        anchors: dict[str, tuple[int, int, int] | None] = {}
        inside: list[tuple[str | None, int, int]] = []
        deepest = [0]  # Under each collection that is open.
        values = characters = 0
        for event in yaml.parse(text, Loader=_QuickLoader):
            line, depth = event.start_mark.line + 1 if event.start_mark else 1, len(inside)
            if isinstance(event, yaml.ScalarEvent):
                values, characters = values + 1, characters + len(event.value)
                if event.anchor:
                    anchors[event.anchor] = 1, len(event.value), 0
            elif isinstance(event, yaml.AliasEvent):
                if (size := anchors.get(event.anchor or "", (0, 0, 0))) is None:
                    raise BadInput(f"{self.path}:{line}: `*{event.anchor}` is an alias that holds itself. Delete it.")
                values, characters, depth = values + size[0], characters + size[1], depth + size[2]
            elif isinstance(event, yaml.CollectionStartEvent):
                inside.append((event.anchor, values, characters))
                anchors[event.anchor or ""] = None
                values, depth = values + 1, depth + 1
                deepest.append(depth)
            elif isinstance(event, yaml.CollectionEndEvent):
                (anchor, *before), depth = inside.pop(), deepest.pop()
                anchors[anchor or ""] = values - before[0], characters - before[1], depth - len(inside)
            deepest[-1] = max(deepest[-1], depth)
            if depth > _DEEPEST:
                raise self._too_deep(line)
            if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
                raise BadInput(
                    f"{self.path}:{line}: the file expands to more than {_MOST_VALUES:,} values or "
                    f"{_MOST_CHARACTERS:,} characters. Look for an alias that holds many others."
                )

    def _too_deep(self, line: int) -> BadInput:
        return BadInput(f"{self.path}:{line}: the file is nested more than {_DEEPEST} levels deep. Flatten it.")

    def _compose(self, text: str) -> yaml.Node | None:
        refusal: Exception | None = None
        try:
            try:
                self._measure(text)
                return yaml.compose(text, Loader=_QuickLoader)
            except (yaml.YAMLError, UnicodeError) as error:
                refusal = error
                if "nesting depth" in str(error):  # libyaml looks ahead, and may meet its limit before we meet ours.
                    raise self._too_deep(getattr(error, "problem_mark").line + 1) from None  # noqa: B009
            # The slow parser words a mistake better. What it accepts hasn't been measured, and is refused too.
            yaml.compose(text, Loader=yaml.SafeLoader)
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
        except (RecursionError, ValueError, OverflowError):
            pass
        where = getattr(refusal, "problem_mark", None)
        problem = getattr(refusal, "problem", None) or "it holds a character that can't be read"
        raise BadInput(f"{self.path}:{where.line + 1 if where else 1}: this isn't YAML: {problem}. Try it in quotes.")

    def _plain(self, node: yaml.Node | None, place: Place) -> Any:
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
                    if isinstance(other, yaml.MappingNode):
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
