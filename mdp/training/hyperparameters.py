"""An agent's settings (hyperparameters), each declared once with its validation.

    @settings
    class Learner(Agent):
        #: Steps in each update.
        batch_size: int = setting(64, check_count)

The constructor's keywords, the help, the checkpoint and the command line all derive from that
line. A subclass changes a default with `batch_size: int = 32`, and keeps the check.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from mdp._utils.keywords import explains_keywords, translate_keyword

T = TypeVar("T")
Check: TypeAlias = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Setting:
    """A descriptor that validates each assignment. With no `__get__`, reading costs nothing.

    If the owner defines `_on_setting_changed(name)`, that is called after each change to a built
    object. It may refuse the change with TypeError or ValueError, and the old value then stays.
    """

    check: Check | None = None
    fixed: bool = False
    stored: bool = True
    name: str = ""
    optional: bool = False

    def __set__(self, agent: Any, value: Any) -> None:
        deferred = isinstance(value, ByKind) or (value is None and self.optional)
        if self.check is not None and not deferred:
            value = self.check(self.name, value)
        own = vars(agent)
        if self.fixed and own.get("_built") and not _same(own[self.name], value):
            raise AttributeError(
                f"{type(agent).__name__} was built with {self.name}={own[self.name]!r}, which "
                "cannot change afterwards. Pass it to a new agent"
            )
        before, own[self.name] = own.get(self.name), value
        on_change = getattr(agent, "_on_setting_changed", None)
        if on_change and "_built" in own and not np.array_equal(value, before):
            try:
                on_change(self.name)
            except (TypeError, ValueError):
                own[self.name] = before
                raise


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(np.array(first, object), np.array(second, object))


def setting(
    default: Any = MISSING,
    check: Check | None = None,
    *,
    fixed: bool = False,
    stored: bool = True,
    kw_only: bool = True,
) -> Any:
    """Declare a setting. None passes unchecked if it is the default or the annotation allows it.

    Args:
        check: `check(name, value)` gives the value in its standard form, or raises ValueError. It
            runs on every assignment.
        fixed: It determines what the constructor builds, so a later assignment is refused. Any
            other setting must be read when it is used.
        stored: Whether a checkpoint holds it.
    """
    metadata = {"setting": Setting(check, fixed, stored)}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting,))
def settings(cls: type[T]) -> type[T]:
    """Make a class's annotated attributes its constructor's keywords; `__post_init__` follows."""
    inherited = declared_settings(cls)
    decorated: Any = dataclass(kw_only=True, eq=False, repr=False)(cls)
    for field in dataclasses.fields(decorated):
        if not field.init:  # An inherited setting that is a constant in this class.
            setattr(decorated, field.name, _constant(field.default))
        elif field.name in inspect.get_annotations(cls):
            descriptor = field.metadata.get("setting") or inherited.get(field.name) or Setting()
            optional = field.default is None or str(field.type).endswith("| None")
            descriptor = dataclasses.replace(descriptor, name=field.name, optional=optional)
            setattr(decorated, field.name, descriptor)
    construct = decorated.__init__

    @functools.wraps(construct)
    def build(self: Any, *arguments: Any, **keywords: Any) -> None:
        if keywords.get("plain") is True:
            keywords = self._plain | keywords
        construct(self, *arguments, **keywords)
        self._built = True

    decorated.__init__ = explains_keywords(build)
    return cls


def declared_settings(cls: type) -> dict[str, Setting]:
    """The settings of a class and its bases."""
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {name: member for name, member in members if isinstance(member, Setting)}


def refuse_misnamed_settings(agent: Any) -> None:
    """Refuse an assignment such as `agent.alpha = 0.5`, which no built-in agent reads."""
    if type(agent).__module__.partition(".")[0] not in ("planners", "deep"):
        return
    known = declared_settings(type(agent))
    for name in vars(agent):
        if name not in known and (our_name := translate_keyword(name, known)):
            raise AttributeError(
                f"agent.{name} has no effect. Bellmark calls it {our_name!r}: set that, and "
                f"`del agent.{name}`."
            )


def stored_settings(agent: Any) -> dict[str, Any]:
    """The value of each of `stored_names` that the agent keeps in an attribute."""
    return {name: getattr(agent, name) for name in stored_names(agent) if hasattr(agent, name)}


def stored_names(agent: Any) -> list[str]:
    """The keywords that build `agent` again, whether declared or in a constructor of its own."""
    names: list[str] = []
    for cls in type(agent).__mro__:
        parameters = inspect.signature(cls).parameters.values()
        names += [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    declared = declared_settings(type(agent))
    unstored = {"seed", *(name for name in declared if not declared[name].stored)}
    return [name for name in names if name not in unstored]


@dataclass(frozen=True)
class ByKind:
    """A default that depends on whether an observation is a vector, discrete or an image."""

    vector: Any
    index: Any
    image: Any

    def __repr__(self) -> str:
        others = [kind for kind in ("index", "image") if getattr(self, kind) != self.vector]
        exceptions = ", ".join(f"{kind}: {getattr(self, kind)!r}" for kind in others)
        return f"{self.vector!r} ({exceptions})" if others else repr(self.vector)


def by_kind(vector: Any, **others: Any) -> Any:
    """The default `vector`, unless `index=` or `image=` gives another."""
    return ByKind(vector, others.get("index", vector), others.get("image", vector))


def _constant(value: Any) -> property:
    return property(lambda _: value)
