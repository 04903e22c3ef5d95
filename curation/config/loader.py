"""Reads TOML files and applies their tables to frozen settings dataclasses, validating each key and type."""

import dataclasses
import difflib
import re
import tomllib
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from curation.errors import FacemillError, make_unreadable_error
from curation.files.decoding import find_undecodable_line

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 50

_DEEP_KEY_PATTERN = re.compile(rf"(?:\.[^.,=#\n]+){{{MAX_DEPTH}}}")
"""Checked before parsing, because tomllib's memory use is quadratic in the number of parts of a dotted key."""
_MAX_MAGNITUDE = 2**63
_NO_VALUE = object()
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def read_settings_text(path: Path) -> str:
    """Return the text of a UTF-8 file of at most MAX_CHARACTERS, without its BOM. Raises FacemillError."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise make_unreadable_error(path, error) from error
    except UnicodeDecodeError as error:
        line_number = find_undecodable_line(path)
        raise FacemillError(f"{path} is not UTF-8 text, at line {line_number}. Save it as UTF-8.") from error
    if len(text) > MAX_CHARACTERS:
        raise FacemillError(f"{path} has over {MAX_CHARACTERS:,} characters, too many for settings. Check the path.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a settings file. Raises FacemillError if it is unreadable, invalid or nested deeper than MAX_DEPTH."""
    text = read_settings_text(path)
    too_deep_error = FacemillError(f"{path} nests over {MAX_DEPTH} levels deep. Check its brackets and dots.")
    if _DEEP_KEY_PATTERN.search(text):
        raise too_deep_error
    try:
        tables = tomllib.loads(text)
        depth = _measure_depth(tables)
    except RecursionError:
        raise too_deep_error from None
    except ValueError as error:
        raise FacemillError(f"{path} is not valid TOML: {error}. Correct it; text goes in straight quotes.") from error
    if depth > MAX_DEPTH:
        raise too_deep_error
    return tables


def apply_overrides[T](settings: T, overrides: Mapping[str, Any], prefix: str = "") -> T:
    """Return a copy of the frozen dataclass `settings` with `overrides` applied; a table updates a nested dataclass.

    Raises FacemillError for an unknown key or a value of the wrong type. In messages, `prefix` precedes each key.
    """
    type_hints = typing.get_type_hints(type(settings))
    changes = {}
    for key, value in overrides.items():
        if key not in type_hints:
            raise _make_unknown_key_error(key, list(type_hints), prefix)
        name = prefix + key
        current_value = getattr(settings, key)
        if not dataclasses.is_dataclass(current_value):
            changes[key] = _validate_value(value, type_hints[key], name)
        elif isinstance(value, Mapping):
            changes[key] = apply_overrides(current_value, value, f"{name}.")
        else:
            raise FacemillError(f"{name} is a table of settings, got {value!r}: write [{name}] on a line above them.")
    return typing.cast(T, dataclasses.replace(typing.cast(Any, settings), **changes))


def require_setting(condition: bool, setting: str, expected: str, value: object = _NO_VALUE) -> None:
    """Raise FacemillError unless `condition` holds: "The setting `setting` must be `expected`, got `value`."

    Omit `value` where it may hold a secret, or where no single value is at fault.
    """
    if not condition:
        actual = "" if value is _NO_VALUE else f", got {value!r}"
        raise FacemillError(f"The setting {setting} must be {expected}{actual}.")


def _make_unknown_key_error(key: str, valid_keys: list[str], prefix: str) -> FacemillError:
    if suggestions := difflib.get_close_matches(key.lower(), valid_keys, 1):
        advice = f"Did you mean {prefix}{suggestions[0]}?"
    else:
        advice = f"The settings there are {', '.join(valid_keys)}."
    return FacemillError(f"There is no setting {prefix}{key}. {advice}")


def _measure_depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_measure_depth, value.values() if isinstance(value, dict) else value), default=0)


def _validate_value(value: Any, type_hint: Any, name: str) -> Any:
    """Return the TOML `value` of the setting `name` converted to `type_hint`, or raise FacemillError."""
    if isinstance(type_hint, typing.TypeAliasType):
        type_hint = type_hint.__value__
    origin = typing.get_origin(type_hint)
    arguments = typing.get_args(type_hint)
    if origin in (types.UnionType, typing.Union):  # TOML has no null, so `X | None` means X
        return None if value is None else _validate_value(value, arguments[0], name)
    if origin is Literal:
        choice = value.lower() if isinstance(value, str) else value
        require_setting(choice in arguments, name, f"one of {', '.join(map(str, arguments))}", value)
        return choice
    if origin is tuple:
        require_setting(isinstance(value, list | tuple), name, "a list in square brackets", value)
        return tuple(_validate_value(item, arguments[0], name) for item in value)
    if origin in (dict, Mapping):
        require_setting(isinstance(value, Mapping), name, "a table", value)
        return {key: _validate_value(item, arguments[1], f"{name}.{key}") for key, item in value.items()}
    has_valid_type = type(value) is type_hint or (type_hint is float and type(value) is int)
    require_setting(has_valid_type, name, _TYPE_DESCRIPTIONS[type_hint], value)
    if type_hint in (int, float):
        require_setting(abs(value) < _MAX_MAGNITUDE, name, "a number under 9e18", value)
    return type_hint(value)
