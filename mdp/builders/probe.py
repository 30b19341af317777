"""Asking a user's `outcomes` again, to learn whether it lists what can happen or samples it."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import warn
from mdp.models.model import MDP

_OUTCOMES = 10_000  # How many are asked for again, at most.
_REPEATS = 64  # A fair coin passes for a fixed answer once in 2^64 tries.
_LEAST_SECONDS, _SHARE_OF_BUILDING = 0.2, 0.05  # A slow function is asked less.
_TOLERANCE = 1e-6  # Sums of float32, or sums made in threads, differ by less.


class Answers(NamedTuple):
    """Outcomes in parallel arrays. `questions` says which of the pairs asked each belongs to."""

    questions: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    terminated: Array
    measures: dict[str, Array]


def warn_if_random(model: MDP, ask: Callable[[Array], Answers], seconds: float) -> None:
    """Warn if `ask(pairs)` disagrees with `model`, which took `seconds` to build from it."""
    deadline = time.perf_counter() + max(_LEAST_SECONDS, _SHARE_OF_BUILDING * seconds)
    pairs = np.flatnonzero(model.available)
    n = min(_REPEATS * pairs.size, 1 + _OUTCOMES * pairs.size // len(model.outcomes))
    chosen = np.random.default_rng(0).choice(pairs, min(n, pairs.size), replace=False)
    questions, asked = np.resize(chosen, n), 0
    while asked < n and time.perf_counter() < deadline:
        batch = questions[asked : 2 * asked + 3]
        try:
            differs = _differs(model, batch, ask(batch))
        except Exception:  # It answered the first time, or a state has turned up that is new.
            differs = None
        if differs is None or differs.any():
            _warn(model, None if differs is None else batch[differs.argmax()])
            return
        asked += batch.size


def _differs(model: MDP, pairs: Array, new: Answers) -> Array:
    """Compare each pair's expected amounts, and a number that sums up where it leads."""
    stored, n_states = model.outcomes, model.n_states
    firsts = stored.indptr[pairs].astype(np.int64)
    counts = stored.indptr[pairs + 1] - firsts
    starts = np.cumsum(counts) - counts
    places = np.repeat(firsts - starts, counts) + np.arange(counts.sum())
    led = np.add.reduceat(stored.probabilities[places] * np.cos(stored.successors[places]), starts)

    def mean(amounts: Array) -> Array:
        total = np.bincount(new.questions, new.probabilities * amounts, pairs.size)
        return total / np.bincount(new.questions, new.probabilities, pairs.size)

    ends = new.terminated | model.terminal[new.next_states]
    with np.errstate(all="ignore"):
        same = np.abs(mean(np.cos(np.where(ends, n_states, new.next_states))) - led) <= _TOLERANCE
        measured = [(amounts, model.measures[name]) for name, amounts in new.measures.items()]
        for amounts, expected in [(new.rewards, stored.rewards), *measured]:
            gap = np.abs(mean(amounts) - expected.take(pairs))
            same &= gap <= _TOLERANCE * mean(np.abs(amounts))
        return ~same


def _warn(model: MDP, pair: int | None) -> None:
    about = ""
    if pair is not None:
        state, action = divmod(int(pair), model.n_actions)
        about = f" about state {model.state_labels[state]!r}"
        about += f", action {model.action_labels[action]!r}"
    warn(
        f"Asked again{about}, outcomes() answered differently. If it draws at random, only one "
        "draw was kept, and the model is not your problem: list every outcome with its "
        "probability, or give a simulator to from_simulator."
    )
