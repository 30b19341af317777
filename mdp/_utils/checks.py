"""Checks of arguments and resources, made before any work starts."""

import difflib
import importlib.util
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from itertools import islice

from mdp._utils.memory import free_memory
from mdp.errors import shortened

_MAX_CANDIDATES = 20_000  # Fuzzy matching against more names would delay an error message.
_MAX_MATCHED_LENGTH = 200  # So would matching longer text, which takes quadratic time.
_SMALL_ALLOCATION = 2**26  # Below this many bytes, free memory is not worth a system call.


def check_count(name: str, value: object, *, least: int = 1) -> int:
    """Return `value` as an int of at least `least`. A whole float, such as 1e5, is accepted."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if number.is_integer() and number >= least:
            return operator.index(math.floor(value))
    raise _invalid(name, f"a whole number of at least {least}", value)


def check_number(
    name: str, value: object, *, least: float = -math.inf, most: float = math.inf
) -> float:
    """Return `value` as a finite float from `least` to `most` inclusive."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and least <= number <= most:
            return number
    if most < math.inf:
        wanted = f"a number from {least:g} to {most:g}"
    else:
        wanted = "a finite number" + (f" of at least {least:g}" if least > -math.inf else "")
    raise _invalid(name, wanted, value)


def check_positive(name: str, value: object) -> float:
    number = check_number(name, value)
    if number <= 0:
        raise _invalid(name, "above 0", value)
    return number


def check_fraction(name: str, value: object) -> float:
    """Return `value` as a float from 0 to 1 inclusive: a discount factor or a probability."""
    return check_number(name, value, least=0, most=1)


def check_flag(name: str, value: object) -> bool:
    """Return `value` as a bool; the text "false" would otherwise count as true."""
    if value not in (True, False):
        raise _invalid(name, "True or False", value)
    return bool(value)


def check_choice(name: str, value: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if value not in choices:
        raise _invalid(
            name, f"one of {', '.join(choices)}", value, "." + did_you_mean(value, choices)
        )
    return value


def check_device(name: str, value: object, count_gpus: Callable[[], int]) -> str:
    """Return `value` as "cpu", "cuda" or "cuda:N", if this machine has such a device."""
    kind, _, number = str(value).partition(":")
    found = count_gpus() if check_choice(name, kind, ["cpu", "cuda"]) == "cuda" else 1
    if not ((number or "0").isdecimal() and int(number or 0) < found):
        raise ValueError(f"torch finds no device {str(value)!r} on this machine: use device='cpu'.")
    return str(value)


def _invalid(name: str, wanted: str, value: object, hint: str = "") -> ValueError:
    return ValueError(shortened(f"{name} must be {wanted}, not {value!r}{hint}"))


def did_you_mean(typed: object, known: Iterable[object]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    by_text = {str(name).casefold(): name for name in islice(known, _MAX_CANDIDATES)}
    near = difflib.get_close_matches(str(typed).casefold()[:_MAX_MATCHED_LENGTH], by_text, n=1)
    return f" Did you mean {by_text[near[0]]!r}?" if near else ""


def require_memory(n_bytes: float, what: str, advice: str = "") -> None:
    """Raise ValueError if `what` needs more memory than is free for this process."""
    if n_bytes < _SMALL_ALLOCATION:
        return
    free = free_memory()
    if n_bytes > free:
        raise ValueError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{advice}".rstrip()
        )


def require_extra(module: str, extra: str) -> None:
    """Raise a one-line ImportError that says what to install, if `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{module} is not installed: install Bellmark's '{extra}' extra, "
            f'with pip install "bellmark[{extra}] @ git+REPOSITORY_URL", or in a clone with '
            f'pip install ".[{extra}]"',
            name=module,
        )
