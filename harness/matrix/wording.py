"""pydantic's findings, reworded to name the cause and the way out."""

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from harness.matrix import model
from harness.matrix.document import Place, suggest

_NAMED: dict[str | int, tuple[type[BaseModel], str]] = {
    "suites": (model.SuiteKeys, "suite"),
    "scenarios": (model.Scenario, "scenario"),
    "variants": (model.Variant, "variant"),
    "builds": (model.Build, "build"),
}
_NESTED: dict[str | int, type[BaseModel]] = {
    "gpus": model.GpuRequest,
    "torch": model.TorchBuilds,
    "slurm": model.SlurmKeys,
}
_WANTED = {
    "bool": "`true` or `false`",
    "dict": "keys with values, as in `{key: value}`",
    "model": "keys with values, as in `{key: value}`",
    "int": "a whole number",
    "float": "a number",
    "string_type": "plain text",
}


def reword(error: ErrorDetails) -> str:
    place, kind, typed = error["loc"], error["type"], error["input"]
    key = next((part for part in reversed(place) if isinstance(part, str)), "the file")
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "extra_forbidden":
        keys, inside = _holder(place[:-1])
        known = [field.alias or name for name, field in keys.model_fields.items()]
        return f"unknown key `{key}`{inside}. {suggest(key, known)}"
    if kind == "string_type" and isinstance(typed, dict) and place[-3:-2] == ("matrix",):
        return f"`{key}` holds rules, so it is no axis. {suggest(key, model.Axes.model_fields)}"
    if kind == "missing":
        return f"`{key}` is missing{_holder(place[:-1])[1]}. Add it."
    if typed in (None, "", [], ()):
        return f"`{key}` is empty. Give it a value, or delete it."
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"`{key}` can't be `{typed}`. {suggest(str(typed), choices)}"
    found = "a list" if isinstance(typed, list) else "a mapping" if isinstance(typed, dict) else f"`{typed}`"
    for prefix, wanted in _WANTED.items():
        if kind.startswith(prefix):
            return f"`{key}` can't be {found}. Give it {wanted}."
    return f"`{key}` can't be {found}. {error['msg'].replace('Input', 'It')}."


def _holder(place: Place) -> tuple[type[BaseModel], str]:
    keys: type[BaseModel] = model.FileKeys
    inside = ""
    parts = iter(place)
    for part in parts:
        if part in _NAMED:
            keys, noun = _NAMED[part]
            inside = f" in {noun} `{next(parts)}`"
        elif part in _NESTED:
            keys, inside = _NESTED[part], f" under `{part}`{inside}"
    return keys, inside
