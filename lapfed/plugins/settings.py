"""The base of all settings: frozen, validated, and plain about what is wrong."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from lapfed.errors import InputError, unknown


class FromPrompt(str):
    """Text of an override. If it turns out to be a path, it starts from the current folder."""

    __slots__ = ()


def _anchor(given: object, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    start = Path.cwd() if isinstance(given, FromPrompt) else folder
    return (start / Path(as_path(given)).expanduser()).resolve()


UserPath = Annotated[Path, WrapValidator(_anchor)]
"""A path, taken from the experiment file's folder when it is relative."""

Count = Annotated[int, Field(gt=0, strict=True)]
Index = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return values

    def given(self) -> dict[str, Any]:
        """The settings that were not left at their defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    def setting_names(self) -> set[str]:
        """What `replace` accepts."""
        return set(type(self).model_fields)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return self.model_validate(self.given() | changes)


def explain(error: ValidationError, where: str = "") -> InputError:
    """Word pydantic's first complaint as `place: what is wrong`."""
    first = error.errors()[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    place = (where + "".join(steps)).lstrip(".")
    if first["type"] == "value_error":
        problem = str(first["ctx"]["error"])
    elif first["type"] == "missing":
        problem = "is required"
    else:
        complaint = (
            first["msg"].removeprefix("Input ").replace("tuple", "list").replace("Tuple", "list")
        )
        problem = f"{complaint}, not {first['input']!r}"
    return InputError(f"{place}: {problem}" if place else problem)
