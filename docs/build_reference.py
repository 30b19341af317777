"""Write the API reference from the docstrings: python docs/build_reference.py"""

import dataclasses
import importlib
import inspect
import math
import re
from pathlib import Path

MODULES = ("mdp", "mdp.worlds", "mdp.plot", "planners", "deep", "bellmark")
FOLDER = Path(__file__).with_name("reference")
BY_KIND = (
    "A default in brackets replaces the first one for that kind of observation. "
    "[Details of the deep agents](deep-agents.md#shared-options) explains the options."
)
SECTION = re.compile(r"^(Args|Attributes|Raises|Returns):\n((?:    .*\n?)+)", re.MULTILINE)


def exported(module_name):
    """A module's public functions and classes, by name."""
    module = importlib.import_module(module_name)
    things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def fields(cls):
    """The names of a result's public fields."""
    found = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in found if field.name[0] != "_"]


def is_built_by_users(cls):
    """Results and models are frozen dataclasses with required fields; the library builds them."""
    frozen = dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen
    frozen = frozen and any(each.default is each.empty for each in parameters(cls))
    return not (frozen or issubclass(cls, Exception) or hasattr(cls, "fit"))


def members(cls):
    """The documented methods and properties, except those that a public base class has."""
    public = {thing for module in MODULES for thing in exported(module).values()} - {cls}
    inherited = {name for base in cls.__mro__ if base in public for name in dir(base)}
    found = {}
    for base in cls.__mro__:
        if base.__module__.startswith(MODULES) and ".parts." not in base.__module__:
            for name, member in vars(base).items():
                is_code = hasattr(member, "__get__") and not inspect.ismemberdescriptor(member)
                if is_code and member.__doc__ and name[0] != "_" and name not in inherited:
                    found.setdefault(name, getattr(cls, name))
    return dict(sorted(found.items()))


def parameters(function):
    """What a caller passes, without annotations."""
    given = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in given if each.name != "self"]


def call(name, thing, width=math.inf):
    """How to call `thing`, with a line for each parameter if one line would be over `width`."""
    if not callable(thing) or (inspect.isclass(thing) and not is_built_by_users(thing)):
        return name
    given = parameters(thing)
    parts = [re.sub(r"<object object at \w+>", "...", str(each)) for each in given]
    kinds = [each.kind for each in given]
    if inspect.Parameter.KEYWORD_ONLY in kinds:
        parts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    if len(line := f"{name}({', '.join(parts)})") <= width:
        return line
    return f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def markdown(thing):
    def as_list(section):
        entries = re.split(r"^    (?=\S)", section[2], flags=re.MULTILINE)[1:]
        lines = (" ".join(entry.split()).partition(": ") for entry in entries)
        return f"{section[1]}:\n\n" + "".join(f"- `{name}`: {text}\n" for name, _, text in lines)

    return SECTION.sub(as_list, inspect.getdoc(thing)).rstrip()


def page(module):
    parts = [
        f"# `{module}`",
        "<!-- Written by docs/build_reference.py. Edit the docstrings, and run it again. -->",
        markdown(importlib.import_module(module)),
        *([BY_KIND] if module == "deep" else []),
        " · ".join(f"[{name}](#{name.lower()})" for name in exported(module)),
    ]
    for name, thing in exported(module).items():
        if inspect.isclass(thing) and not is_built_by_users(thing) and fields(thing):
            head = f"Its fields are `{'`, `'.join(fields(thing))}`."
        else:
            head = f"```text\n{call(name, thing, 100)}\n```"
        parts += [f"## {name}", head, markdown(thing)]
        for member_name, member in members(thing).items() if inspect.isclass(thing) else ():
            parts += [f"#### `{call(f'{name}.{member_name}', member)}`", markdown(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for module in MODULES:
        (FOLDER / f"{module}.md").write_text(page(module), encoding="utf-8", newline="\n")
