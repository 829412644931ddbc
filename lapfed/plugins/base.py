"""Named building blocks. The built-in ones and a user's own are found the same way."""

import sys
from difflib import get_close_matches
from functools import cache
from types import FunctionType
from typing import Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from lapfed.errors import InputError, unknown

from .settings import Settings
from .user_code import names_in, send_by_value

registry: dict[str, dict[str, type["Plugin"]]] = {}


class Plugin(Settings):
    """A subclass with a `name` can be used in experiments; its fields are its settings."""

    kind: ClassVar[str]
    name: ClassVar[str]
    needs_classes: ClassVar[bool] = False
    """If so, it is refused for regression."""
    replaceable: ClassVar[bool] = False
    """For a built-in one: a user's plug-in may take its name, and is then used in its place."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" in cls.model_fields:
            raise InputError(f'{cls.__name__}: write name = "..." without a type')
        if "name" not in vars(cls):
            return
        if not is_built_in(cls):
            _refuse_misspelt_methods(cls)
        if module := sys.modules.get(cls.__module__):
            send_by_value(module)
        known = registry.setdefault(cls.kind, {})
        if cls.name in known and is_built_in(cls) and cls.replaceable:
            return
        if (taken := known.get(cls.name)) and is_built_in(taken) and not taken.replaceable:
            raise InputError(f"the {cls.kind} name {cls.name!r} is taken by a built-in one")
        known[cls.name] = cls

    @classmethod
    def named(cls, name: object) -> type[Self]:
        """The registered class of this kind with that name."""
        known = registry.get(cls.kind, {})
        found = known.get(name) if isinstance(name, str) else None
        if found is None or not issubclass(found, cls):
            raise unknown(cls.kind, name, known)
        return found

    @classmethod
    def parse(cls, entry: object, context: object = None, like: "Plugin | None" = None) -> Self:
        """Make one from a name, or a table with a name and settings.

        Settings left out are taken from `like`: all of them when it has the same name, and
        otherwise those that every plug-in of the kind has.
        """
        if isinstance(entry, type) and issubclass(entry, cls):
            entry = entry._validated({}, context)
        if isinstance(entry, cls):
            if not hasattr(entry, "name"):
                raise InputError(f'{type(entry).__name__} needs a name: add name = "..."')
            return entry
        if not isinstance(entry, str | dict):
            raise InputError(f"expected a {cls.kind}'s name or a table, not {entry!r}")
        settings = {"name": entry} if isinstance(entry, str) else dict(entry)
        if like is None and "name" not in settings:
            raise InputError(f"a {cls.kind} needs a name")
        chosen = cls.named(settings.pop("name")) if "name" in settings else type(like)
        assert issubclass(chosen, cls)
        if like is not None:
            shared = chosen.model_fields if chosen is type(like) else cls.model_fields
            settings = {k: v for k, v in like.given().items() if k in shared} | settings
        return chosen._validated(settings, context)

    @classmethod
    def _validated(cls, settings: dict[str, Any], context: object) -> Self:
        if missing := sorted(cls.__abstractmethods__):
            raise InputError(f"{cls.__name__} must define {' and '.join(missing)}")
        return cls.model_validate(settings, context=context)

    @classmethod
    @cache
    def overrides(cls, method: str) -> bool:
        """Whether this class replaces an optional method of its kind."""
        return sum(method in vars(ancestor) for ancestor in cls.__mro__) > 1

    @model_serializer(mode="wrap")
    def _with_name(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"name": self.name, **dump(self)}


DUMPED = PlainSerializer(lambda plugin: plugin.model_dump(mode="json", fallback=repr))
"""For a field that holds a plug-in: write out the subclass's settings, not its kind's alone."""


def parsed(kind: type[Plugin], like: Plugin | None = None) -> BeforeValidator:
    """For a field that holds a plug-in: accept whatever `Plugin.parse` does."""
    return BeforeValidator(lambda entry, info: kind.parse(entry, info.context, like))


def _refuse_misspelt_methods(plugin: type[Plugin]) -> None:
    """Optional methods fail silently when misspelt, so look for near misses that nothing calls."""
    own = {name: value for name, value in vars(plugin).items() if isinstance(value, FunctionType)}
    inherited = {name for base in plugin.__mro__[1:] for name in vars(base)}
    kinds = (base for base in plugin.__mro__[1:] if issubclass(base, Plugin) and base is not Plugin)
    optional = {name for base in kinds for name in vars(base) if not name.startswith("_")} - set(
        own
    )
    called = {name for method in own.values() for name in names_in(method.__code__)}
    for name in own.keys() - inherited - called:
        for meant in get_close_matches(name, optional, n=1, cutoff=0.8):
            raise InputError(f"nothing calls {plugin.__name__}.{name}. Did you mean {meant!r}?")


def is_built_in(plugin: type[Plugin]) -> bool:
    return plugin.__module__.startswith("lapfed.")
