"""Names the mistake in a message that does not fit its type, with the protocol's code for it."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import FieldInfo

from fusiond.errors import suggestion
from fusiond.server.protocol.messages import REQUESTS, Refusal
from fusiond_client.wire import Code

_Message = TypeVar("_Message")
_LONGEST_NAME = 64
_LONGEST_COMPLAINT = 300


def convert(message: dict[Any, Any], kind: type[_Message]) -> _Message:
    try:
        return msgspec.convert(message, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise _first_mistake(message, kind, "") or _wrong_type("message", error) from None


@cache
def _fields(kind: Any) -> dict[str, FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _first_mistake(message: dict[Any, Any], kind: Any, path: str) -> Refusal | None:
    fields = _fields(kind)
    for name, value in message.items():
        if not isinstance(name, str):
            return Refusal(Code.WRONG_TYPE, "the name of a field must be text")
        if name not in fields:
            shown = name[:_LONGEST_NAME]
            hint = suggestion(shown, list(dict.fromkeys([*fields, *REQUESTS])))
            return Refusal(Code.UNKNOWN_FIELD, f"unknown field {shown!r}: {hint}")
        try:
            msgspec.convert(value, fields[name].type, builtin_types=(bytes,))
        except msgspec.ValidationError as error:
            return _mistake_in_value(value, fields[name].type, path + name, error)
    for name, field in fields.items():
        if field.required and name not in message:
            return Refusal(Code.MISSING_FIELD, f"{name} is missing")
    return None


def _mistake_in_value(
    value: object, annotation: Any, name: str, error: msgspec.ValidationError
) -> Refusal | None:
    """A value of the right type can only have broken a bound."""
    complaint = f"{name}: {error}"[:_LONGEST_COMPLAINT]
    for allowed in _alternatives(annotation):
        if isinstance(allowed, inspect.StructType) and isinstance(value, dict):
            return _first_mistake(value, allowed.cls, f"{name}.")
        if isinstance(allowed, inspect.StrType) and isinstance(value, str):
            return Refusal(Code.TOO_LARGE, complaint)
        if isinstance(allowed, inspect.DictType) and isinstance(value, dict):
            most = allowed.max_length
            if most is not None and len(value) > most:
                return Refusal(Code.TOO_LARGE, f"{name} holds more than {most}")
            return Refusal(Code.WRONG_TYPE, f"{name} must map each name, as text, to a number")
        if type(value) in _number_types(allowed):
            return Refusal(Code.BAD_VALUE, complaint)
    return _wrong_type(name, error)


@cache
def _alternatives(annotation: Any) -> tuple[inspect.Type, ...]:
    found = inspect.type_info(annotation)
    return found.types if isinstance(found, inspect.UnionType) else (found,)


def _number_types(allowed: inspect.Type) -> tuple[type, ...]:
    match allowed:
        case inspect.FloatType():
            return int, float
        case inspect.IntType():
            return (int,)
        case inspect.LiteralType():
            return tuple(map(type, allowed.values))
    return ()


def _wrong_type(name: str, error: msgspec.ValidationError) -> Refusal:
    return Refusal(Code.WRONG_TYPE, f"{name}: {error}"[:_LONGEST_COMPLAINT])
