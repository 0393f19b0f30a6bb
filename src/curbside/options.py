"""Declaring an option once, for Python, the command line, presets and the reference page.

An option is a field of `Settings` or a parameter of a `Workspace` method, annotated as `Annotated[type, Option(...)]`.
"""

import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from curbside.errors import SettingsError
from curbside.names import normalise_case

_TYPE_NAMES = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Option:
    """What users are told about an option, and the values that it accepts beyond its type."""

    metavar: str | None  # The placeholder for its value in the help. It is None for flags and choices.
    help: str
    default: str | None = None  # The default in words, where the default value doesn't speak for itself.
    limits: tuple[float, float] | None = None  # The lowest and highest number allowed.
    section: str | None = None  # Its heading in the help and on the reference page.
    defines_dataset: bool = False  # Whether it changes which photos are used, their labels or their split.
    on_command_line: bool = True


@dataclass(frozen=True)
class Declaration:
    """An option together with its type and its default value."""

    hint: Any
    option: Option
    default: Any

    @classmethod
    def parse(cls, annotation: Any, default: Any) -> "Declaration":
        """Read an annotation of the form `Annotated[type, Option(...)]`."""
        hint, option = typing.get_args(annotation)
        return cls(hint, option, default)

    def describe_default(self) -> str | None:
        """Return the default as users read it, or None if there is nothing to say."""
        is_empty = self.default is False or self.default in (None, (), {})
        return self.option.default or (None if is_empty else str(self.default))

    def validate(self, name: str, value: Any) -> None:
        """Raise `SettingsError` unless the value has the declared type and lies within the limits."""
        if value is self.default:
            return
        if not has_type(value, self.hint):
            raise SettingsError(f"{name} can't be {value!r}: it takes {_describe_type(self.hint)}.")
        if self.option.limits:
            low, high = self.option.limits
            numbers = value if isinstance(value, list | tuple) else [value]
            if not all(low <= number <= high for number in numbers if isinstance(number, int | float)):
                raise SettingsError(f"A setting is out of range: {name} is from {low} to {high:,}.")


def coerce(value: Any, hint: Any) -> Any:
    """Accept one string where a list of strings is expected, and a choice in any letter case."""
    if not isinstance(value, str) or has_type(value, hint):
        return value
    if hint == Sequence[str]:
        return [value]
    return normalise_case(value) if has_type(normalise_case(value), hint) else value


def alternatives(hint: Any) -> list[Any]:
    """Return the members of a union other than None, or the type itself if it is no union."""
    members = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]
    return [member for member in members if member is not types.NoneType]


def has_type(value: Any, hint: Any) -> bool:
    """Return whether a value fits a type hint. An integer counts as a float, and a boolean as neither."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return True
    if origin is Literal:
        return value in arguments
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(has_type(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(isinstance(text, str) for pair in value.items() for text in pair)
    if arguments:
        return any(has_type(value, member) for member in arguments)
    return isinstance(value, int | float if hint is float else hint) and isinstance(value, bool) == (hint is bool)


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Sequence:
        return f"a list, each item {_describe_type(arguments[0])}"
    if origin is Mapping:
        return "a table of text in quotes"
    if arguments:
        return " or ".join(_describe_type(member) for member in arguments if member is not types.NoneType)
    return _TYPE_NAMES.get(hint, str(hint))
