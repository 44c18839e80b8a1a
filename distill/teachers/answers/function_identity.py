"""Describes a Python callable by its code and settings, so that stale answers are not reused."""

import ast
import dis
import functools
import hashlib
import inspect
import re
import textwrap
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

# A new key does not change the answers.
_SECRET = re.compile(r"(.*_)?(key|token|secret|password)", re.IGNORECASE)
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def describe_code(function: Any) -> Any:
    """Returns digests of a callable's source, and of the constants, functions and methods that it reads.

    Only functions of its own module are followed. Lists, dicts and other objects are left out, as are the
    variables that it assigns, since those are state such as a count of calls.
    """
    return _describe(function, set(), set())


def _describe(value: Any, seen: set[FunctionType], assigned: set[str]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return _digest(repr(value))
    if isinstance(value, tuple):
        return [_describe(each, seen, assigned) for each in value]
    if not callable(value) or isinstance(value, type):
        return None
    if isinstance(value, functools.partial):
        return _describe((value.func, *value.args, *_settings(value.keywords)), seen, assigned)
    owner, function = _owner_and_function(value)
    if not isinstance(function, FunctionType) or function in seen:
        return None
    seen.add(function)
    read, own_assigned = _names(function.__code__)
    assigned |= own_assigned
    variables = (
        function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | _attributes(owner, read)
    )
    used = {
        name: variables[name]
        for name in read - assigned
        if name in variables and getattr(variables[name], "__module__", None) in (None, function.__module__)
    }
    # Functions go first, since one of them may assign a variable that this one only reads.
    called = _describe(
        _settings({name: each for name, each in used.items() if callable(each)}), seen, assigned
    )
    constants = {name: each for name, each in used.items() if not callable(each) and name not in assigned}
    parameters = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return [_digest(_source(function)), called, _describe(_settings(defaults | constants), seen, assigned)]


def _owner_and_function(value: Any) -> tuple[Any, Any]:
    """Returns the object whose method this is, if any, and the function behind it and its decorators."""
    if inspect.ismethod(value):
        return value.__self__, inspect.unwrap(value.__func__)
    value = inspect.unwrap(value)
    return (None, value) if inspect.isfunction(value) else (value, inspect.unwrap(type(value).__call__))


def _attributes(owner: Any, names: set[str]) -> dict[str, Any]:
    """Returns an object's attributes and methods of these names. No property is run."""
    found = {name: inspect.getattr_static(owner, name, None) for name in names} if owner is not None else {}
    return {
        name: getattr(owner, name) if inspect.isfunction(each) else each
        for name, each in found.items()
        if each is not None
    }


def _settings(values: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, values[name]) for name in sorted(values) if not _SECRET.fullmatch(name))


def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """Returns the variables and attributes that code and its inner functions read, and those they assign."""
    read = {*code.co_names, *code.co_freevars}
    assigned = {each.argval for each in dis.get_instructions(code) if each.opname in _ASSIGNMENTS}
    for inner in filter(inspect.iscode, code.co_consts):
        inner_read, inner_assigned = _names(inner)
        read, assigned = read | inner_read, assigned | inner_assigned
    return read, assigned


def _source(function: FunctionType) -> str:
    """Returns its source without comments or layout, or else its bytecode."""
    if function.__name__ != "<lambda>":
        with suppress(OSError, SyntaxError):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    return _bytecode(function.__code__)


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(each) if inspect.iscode(each) else _constant(each) for each in code.co_consts]
    return repr((code.co_code, code.co_names, constants))


def _constant(value: object) -> str:
    """A set's order differs from run to run."""
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _digest(text: str) -> str:
    """A constant may be private, so only its hash is kept."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
