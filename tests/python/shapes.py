"""Checks a value against one of the client's declared types."""

import types
import typing


def assert_conforms(value, kind, where):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        assert kind.__required_keys__ <= value.keys(), f"{where} lacks a field of {kind}: {value}"
        for name, field in typing.get_type_hints(kind).items():
            if name in value:
                assert_conforms(value[name], field, f"{where}.{name}")
    elif origin in (typing.Union, types.UnionType):
        assert any(_conforms(value, part) for part in parts), f"{where} is no {kind}: {value}"
    elif origin is typing.Literal:
        assert value in parts, f"{where} is no {kind}: {value}"
    elif origin in (list, dict):
        assert isinstance(value, origin), f"{where} is no {kind}: {value}"
        for item in value if origin is list else value.values():
            assert_conforms(item, parts[-1], f"{where}[]")
    elif kind is not typing.Any:
        assert type(value) is kind, f"{where} is no {kind}: {value}"


def _conforms(value, kind):
    try:
        assert_conforms(value, kind, "")
    except (AssertionError, AttributeError):
        return False
    return True
