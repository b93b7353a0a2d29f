"""The base of all validated settings, and their error messages."""

from collections.abc import Iterable
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pipeline.common.errors import UserError

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Values that users set: validated, immutable, and without unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def validate_settings[S: BaseModel](schema: type[S], values: dict[str, Any], *key_prefix: str) -> S:
    """Parse `values`, or raise a one-line UserError that names the key below `key_prefix`."""
    try:
        return schema.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        key = ".".join(str(part) for part in (*key_prefix, *error["loc"]))
        if error["type"] == "extra_forbidden":
            valid_keys = ", ".join(_get_section_type(schema, error["loc"][:-1]).model_fields)
            raise UserError(f"{key}: unknown key; valid: {valid_keys}") from None
        actual = "" if error["type"] == "missing" else f", not {error['input']!r}"
        raise UserError(f"{key}: {error['msg'].replace('Input ', '')}{actual}") from None


def _get_section_type(schema: Any, location: Iterable[str | int]) -> Any:
    for part in location:
        if hasattr(schema, "model_fields"):
            schema = schema.model_fields[part].annotation
        else:  # a list or a mapping
            schema = get_args(schema)[-1]
    return schema


def validate_choices(key: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    """Raise a UserError for the parameter `key` if one of `names` is not in `valid_names`."""
    valid_names = list(dict.fromkeys(valid_names))
    for name in names:
        if name not in valid_names:
            raise UserError(f"{key}: unknown {name!r}; valid: {', '.join(valid_names) or 'none'}")


def merge_mappings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes`: mappings merge and other values replace, as with DVC's -S."""
    merged = base.copy()
    for key, value in changes.items():
        are_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_mappings(base[key], value) if are_mappings else value
    return merged
