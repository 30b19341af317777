"""The MDP or POMDP that a file in Cassandra's format describes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble
from mdp.errors import FileError
from mdp.io.formats.source import Source
from mdp.io.formats.statements import Parser
from mdp.io.formats.stochastic import check_sums
from mdp.io.formats.wildcards import ANY, Rules, check_cells
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP

MAX_SENSORS = 10_000

_FORMAT_TOLERANCE = 1.0001e-5  # How far from 1 the format lets a sum be.


def load_cassandra(source: Source, discount: float | None) -> MDP | POMDP:
    """A POMDP if the file declares observations, and otherwise an MDP."""
    parser = Parser(source)
    n_states = len(parser.states.labels)
    if parser.observations is not None and len(parser.actions.labels) > MAX_SENSORS:
        raise parser.error(None, f"the limit for a POMDP is {MAX_SENSORS:,} actions.")
    start, kind = _start(parser), _kind_of_values(parser)
    tables = parser.tables(start)
    moves = _distributions(parser, tables["T"]).tocoo()
    cells = (*np.divmod(moves.row.astype(np.int64), n_states), moves.col)
    reached = cells[0] * n_states + moves.col  # Each move's row of O.
    sensor = None if parser.observations is None else _distributions(parser, tables["O"], reached)
    paid = {kind: _rewards(tables["R"], cells, sensor, reached)}
    model = assemble(
        cells[1],
        cells[0],
        moves.col,
        moves.data,
        objective_rewards(paid),
        state_labels=parser.states.labels,
        action_labels=parser.actions.labels,
        measures=paid if kind == "cost" else None,
        start=start,
        discount=_discount(parser) if discount is None else discount,
    )
    if parser.observations is None or sensor is None:
        return model
    by_action = [sensor[top : top + n_states] for top in range(0, sensor.shape[0], n_states)]
    return POMDP(model, by_action, observation_labels=parser.observations.labels)


def _discount(parser: Parser) -> float:
    if (statement := parser.preamble.get("discount")) is None:
        raise parser.error(None, "it has no discount. Give one: discount=0.95 or --discount 0.95.")
    if not 0 <= (discount := float(parser.numbers(statement, 1)[0])) <= 1:
        raise parser.error(statement[0].start(), f"a discount is from 0 to 1, not {discount:g}.")
    return discount


def _kind_of_values(parser: Parser) -> str:
    kind = " ".join(parser.words("values") or ["reward"]).lower().removesuffix("s")
    if kind not in ("reward", "cost"):
        raise parser.error(parser.preamble["values"][0].start(), "values must be reward or cost.")
    return kind


def _start(parser: Parser) -> Array:
    n_states, words = len(parser.states.labels), parser.words("start")
    if (statement := parser.preamble.get("start")) is None or words == ["uniform"]:
        return np.full(n_states, 1 / n_states)
    place, key = statement[0].start(), statement[0]["key"].lower()
    # A lone whole number is a state in an MDP, and the first probability in a POMDP.
    is_state = parser.observations is None and len(words) == 1 and words[0].isdecimal()
    if key == "start" and not is_state and not (words and words[0][0].isalpha()):
        if len(words) == 1 < n_states:
            raise parser.error(place, "for a start in one state, write `start include: STATE`.")
        row = sp.csr_array(parser.numbers(statement, n_states)[None])
        if not row.nnz:
            raise parser.error(place, "the start's probabilities are all 0.")
        return np.asarray(_rescaled(row, lambda _: f"{parser.where(place)}, start").toarray()[0])
    try:
        listed = [parser.states[word] for word in words]
    except LookupError as error:
        raise parser.error(place, str(error)) from None
    chosen = (np.isin(np.arange(n_states), listed) | (ANY in listed)) != key.endswith("exclude")
    if not chosen.any():
        raise parser.error(place, "this leaves no state to start in.")
    return np.asarray(chosen / chosen.sum())


def _distributions(parser: Parser, rules: Rules, needed: Array | slice = slice(None)) -> Any:
    """T or O as a sparse matrix, with a row for each action and state. Those `needed` are not 0."""
    n_actions, n_states, width = rules.shape
    (actions, states, columns), chances = rules.nonzero()
    entries = chances, (actions * n_states + states, columns)
    matrix = sp.csr_array(entries, shape=(n_actions * n_states, width))

    def place(row: int) -> str:
        action, state = divmod(int(row), n_states)
        pair = f"{parser.actions.labels[action]} : {parser.states.labels[state]}"
        return f"{parser.where(rules.last_place(action, state))}, `{rules.name}: {pair:.200}`"

    rows = np.arange(matrix.shape[0])[needed]
    if (empty := np.diff(matrix.indptr)[rows] == 0).any():
        raise FileError(f"{place(rows[empty.argmax()])}: the probabilities sum to 0, not 1.")
    return _rescaled(matrix, place)


def _rescaled(matrix: Any, place: Callable[[int], str]) -> Any:
    """Rows that sum to 1: in silence as far as the format allows, and then as any table's do."""
    counts, sums = np.diff(matrix.indptr), matrix.sum(axis=1)
    matrix.data /= np.repeat(np.where(np.abs(sums - 1) <= _FORMAT_TOLERANCE, sums, 1), counts)
    check_sums([matrix], lambda _, row: place(row))
    matrix.data /= np.repeat(matrix.sum(axis=1), counts)
    return matrix


def _rewards(rules: Rules, cells: tuple[Array, ...], sensor: Any, reached: Array) -> Array:
    """What each move pays, on average over the observations that can follow it."""
    if sensor is None or not rules.depends_on(3):
        return rules.at(*cells, 0 * reached)
    check_cells(np.diff(sensor.indptr)[reached].sum(dtype=float), "R")
    seen = sensor[reached].tocoo()
    paid = rules.at(*(x[seen.row] for x in cells), seen.col)
    return np.bincount(seen.row, paid * seen.data, reached.size)
