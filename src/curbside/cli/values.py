"""Converting the text of command-line options to the values that the Python API takes."""

import json
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import typer

from curbside.options import alternatives


class CommandLineType(NamedTuple):
    """The type that Typer reads for an option, and the function that converts what it has read."""

    type: Any
    parse: Callable[[Any], Any] = lambda value: value


def command_line_type(name: str, hint: Any) -> CommandLineType:
    """Choose how an option is read: by its name if it has a syntax of its own, and otherwise by its type hint."""
    special = {
        "classes": CommandLineType(str, lambda text: [name for name in map(str.strip, text.split(",")) if name]),
        "describe": CommandLineType(list[str], lambda texts: _parse_pairs(texts, "--describe", "red=a red car")),
        "names": CommandLineType(Path, _read_display_names),
        "rename": CommandLineType(list[str], lambda texts: _parse_pairs(texts, "--rename", "gray=grey")),
        "rename_field": CommandLineType(list[str], lambda texts: _parse_pairs(texts, "--rename-field", "brand=make")),
        "rename_value": CommandLineType(
            list[str], lambda texts: _parse_pairs(texts, "--rename-value", "VW=Volkswagen")
        ),
        "shares": CommandLineType(str, _parse_shares),
        "sweep": CommandLineType(list[str], _parse_sweep),
    }
    if name in special:
        return special[name]
    first, *others = alternatives(hint)
    if others and first in (int, float):
        return CommandLineType(str, _parse_literal)
    if first in (bool, int, float, Path) or typing.get_origin(first) is Literal:
        return CommandLineType(first)
    return CommandLineType(list[str] if typing.get_origin(first) is Sequence else str)


def _parse_literal(text: str) -> Any:
    """Return the number, boolean or comma-separated list of numbers that the text spells, or else the text."""
    with suppress(ValueError):
        values = json.loads(f"[{text.lower()}]")
        return values[0] if len(values) == 1 else values
    return text


def _parse_pairs(texts: list[str], option: str, example: str) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise typer.BadParameter(f"give a name, then =, then its value, as in {example}", param_hint=option)
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def _parse_sweep(texts: list[str]) -> dict[str, list[Any]]:
    pairs = _parse_pairs(texts, "--sweep", "rotation=off,10,30")
    return {name: [_parse_literal(value.strip()) for value in values.split(",")] for name, values in pairs.items()}


def _parse_shares(text: str) -> list[float]:
    try:
        return [float(share) for share in text.replace(",", "/").split("/")]
    except ValueError as error:
        raise typer.BadParameter("give three numbers, as in 70/20/10", param_hint="--shares") from error


def _read_display_names(file: Path) -> dict[str, str]:
    from curbside.sources.tables import read_names

    return read_names(file)
