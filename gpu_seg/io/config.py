"""Configuration files: the options of `run` or `tissue`, in TOML."""

import difflib
import inspect
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from gpu_seg.core.errors import InputError

COMMANDS = ("run", "tissue")
OPTION_ALIASES = {"object": "object_point", "background": "background_point"}
INTEGER_LISTS = ("roi", "object_point", "background_point")
UNCONFIGURABLE = ("config", "progress", "client")


def read_config(
    path: str | os.PathLike[str], command: str, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keywords that the TOML file at `path` gives to `command`.

    Keys are option or keyword names, at the top level or in a table named after the command.
    `defaults` has the default of each valid keyword.
    """
    path = Path(path).expanduser()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"config {path} cannot be read as UTF-8 TOML: {reason}") from None
    tables = {name: document.pop(name) for name in COMMANDS if isinstance(document.get(name), dict)}
    valid_names = [name for name in defaults if name not in UNCONFIGURABLE]
    keywords = {}
    for key, value in (*document.items(), *tables.get(command, {}).items()):
        name = key.lstrip("-").replace("-", "_")
        is_negated = name.startswith("no_") and name not in valid_names
        name = name[3:] if is_negated else OPTION_ALIASES.get(name, name)
        if name not in valid_names:
            similar = difflib.get_close_matches(name, valid_names, 1)
            hint = f"; did you mean {similar[0]!r}?" if similar else ""
            raise InputError(f"config {path}: {key!r} is not an option of {command}{hint}")
        is_flag = isinstance(defaults[name], bool)
        if is_flag != isinstance(value, bool) or (is_negated and not is_flag):
            expected = "must be true or false" if is_flag else "takes a value"
            raise InputError(f"config {path}: {key} {expected}, not {value!r}")
        if name in INTEGER_LISTS and not isinstance(value, list):
            if not re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", str(value)):
                raise InputError(f"config {path}: {key} must be a list of integers, not {value!r}")
            value = list(map(int, str(value).split(",")))
        keywords[name] = (
            not value if is_negated else tuple(value) if name in INTEGER_LISTS else value
        )
    return keywords


def accept_config[**P, R](command: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that takes the keywords a caller omits from the file at `config=`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}

        @wraps(function)
        def call_with_config(*arguments: P.args, **keywords: P.kwargs) -> R:
            given = signature.bind_partial(*arguments, **keywords).arguments
            if given.get("config") is None:
                return function(*arguments, **keywords)
            untyped: Callable[..., R] = function
            return untyped(**read_config(given["config"], command, defaults) | given)

        return call_with_config

    return decorate
