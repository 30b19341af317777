"""HTML from templates. Whatever goes into one is escaped, so names and labels stay text."""

import functools
from typing import Any

from bellmark.report import fitting
from mdp.errors import printable


def render(template: str, **contents: Any) -> str:
    """Fill in one of the templates beside this file."""
    return _environment().get_template(template).render(contents)


@functools.cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("bellmark.report"),
        autoescape=True,
        finalize=lambda value: printable(value, keep="\n") if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["fitting"] = fitting
    return environment
