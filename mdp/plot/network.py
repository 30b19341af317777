"""A small model as a graph of states and actions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.plot.inputs import check_model, weights_of
from mdp.plot.style import GREY, INK, axes_or_new, line_colour, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

MAX_NODES = 80
MAX_EDGES = 200
_BEND = 0.18
_PALE = "#D5D5D5"


def graph(model: MDP, *, policy: Any = None, ax: Axes | None = None) -> Axes:
    """Draw states as circles and actions as boxes, with arrows to the states that they lead to.

    A box shows its expected reward, and an arrow its probability. An arrow that ends the episode
    is dashed, and a terminal state is grey. Actions that `policy` never takes are pale.
    """
    check_model(model)
    pairs = np.flatnonzero(model.available)
    if model.n_states + len(pairs) > MAX_NODES or len(model.outcomes) > MAX_EDGES:
        raise ValueError(
            f"a graph can be read up to {MAX_NODES} states and actions, and {MAX_EDGES} outcomes. "
            f"This model has {model.n_states + len(pairs):,} and {len(model.outcomes):,}"
        )
    taken = model.available if policy is None else weights_of(policy, model) > 0
    # The nodes are the states, then the available pairs.
    origins, actions = np.divmod(pairs, model.n_actions)
    chances = _chances(model, pairs)
    links = [(origin, model.n_states + n) for n, origin in enumerate(origins)]
    places = _places([*links, *(edge[:2] for edge in chances)], model.n_states + len(pairs))
    span = np.ptp(places, axis=0) + 0.9
    ax = axes_or_new(ax, tuple(span * min(1.4, 15 / span[0], 13 / span[1])))

    drawn_before = len(ax.texts)
    nodes = [_state(ax, model, state, places[state]) for state in range(model.n_states)]
    colours = {}
    for (origin, node), action in zip(links, actions, strict=True):
        colour = line_colour(action) if taken[origin, action] else _PALE
        nodes.append(_action(ax, model, origin, action, places[node], colour))
        ax.plot(*places[[origin, node]].T, color=colour, linewidth=3, zorder=1)
        colours[node] = colour
    occupied = [*places]
    for (node, state, ends), chance in chances.items():
        bend = _BEND * (2 if (state, node) in links else 1)  # Clear of the line that it returns on.
        _arrow(ax, nodes[node], nodes[state], chance, colours[node], bend, ends=ends)
        if chance < 1 - 1e-9:
            occupied.append(_clearest(places[node], places[state], bend, occupied))
            box = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none"}
            ink = _ink(colours[node])
            _text(ax, occupied[-1], f"{chance:.3g}", size=9, color=ink, bbox=box, zorder=6)
    low, high = places.min(axis=0) - 0.4, places.max(axis=0) + 0.4
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    # Text shrinks with the room that a link has, so that a crowded graph does not overlap.
    inches = (ax.bbox.size / span).min() / ax.figure.dpi
    for text in ax.texts[drawn_before:]:
        text.set_fontsize(float(text.get_fontsize()) * np.clip(inches / 1.05, 0.5, 1))
    return ax


def _chances(model: MDP, pairs: Array) -> dict[tuple[int, int, bool], float]:
    """The chance of each (action's node, next state, whether the episode ends)."""
    outcomes, chances = model.outcomes, dict[tuple[int, int, bool], float]()
    nodes = model.n_states + pairs.searchsorted(outcomes.pairs())
    edges = zip(nodes, outcomes.next_states(), outcomes.terminated(), strict=True)
    for edge, chance in zip(edges, outcomes.probabilities, strict=True):
        chances[edge] = chances.get(edge, 0) + chance
    return chances


def _places(edges: list[tuple[int, int]], count: int) -> Array:
    """Points that lie about as far apart as their nodes do in the graph, by stress majorisation."""
    from scipy.sparse.csgraph import shortest_path

    lengths, far = np.zeros((count, count)), np.clip(1.3 * len(edges) / count - 0.8, 1.5, 2.6)
    # An action sits nearer to its own state, whose edges are listed first.
    for one, other in reversed(edges):
        lengths[one, other] = lengths[other, one] = 1.0 if one < other else far
    apart = shortest_path(lengths)
    apart[np.isinf(apart)] = apart[np.isfinite(apart)].max() + 1
    weights = (apart + np.eye(count)) ** -2.0 * (apart > 0)
    spread = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    # It finds only a local optimum, so take the best of many starts.
    tries = np.random.default_rng(0).normal(size=(24, count, 2))
    for _ in range(150):
        gaps = np.linalg.norm(tries[:, :, None] - tries[:, None], axis=-1)
        pulls = weights * apart / np.maximum(gaps, 1e-9)
        tries = spread @ (pulls.sum(axis=2)[..., None] * tries - pulls @ tries)
    best = tries[(weights * (gaps - apart) ** 2).sum(axis=(1, 2)).argmin()]
    best = best @ np.linalg.svd(best, full_matrices=False)[2].T  # The long way runs across.
    return best * np.where(best[0] > 0, -1, 1) * [1, -1]  # The first state goes to the top left.


def _state(ax: Axes, model: MDP, state: int, place: Array) -> Text:
    text = literal(model.state_labels[state], 16)
    shape = "circle,pad=0.45" if len(text) <= 4 else "round,pad=0.55,rounding_size=1"
    box = {"boxstyle": shape, "fc": GREY if model.terminal[state] else "white", "ec": INK, "lw": 2}
    return _text(ax, place, text, size=14, weight="bold", bbox=box, zorder=5)


def _action(ax: Axes, model: MDP, state: int, action: int, place: Array, colour: str) -> Text:
    reward = model.rewards[state, action]
    text = literal(model.action_labels[action], 16) + (f"\nr = {reward:.4g}" if reward else "")
    box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": colour, "lw": 2}
    return _text(ax, place, text, size=10, color=_ink(colour), bbox=box, zorder=5)


def _arrow(
    ax: Axes, tail: Text, head: Text, chance: float, colour: str, bend: float, *, ends: bool
) -> None:
    arrow = {
        "arrowstyle": "-|>",
        "connectionstyle": f"arc3,rad={bend}",
        "color": colour,
        "linewidth": 0.7 + 1.3 * chance,
        "linestyle": "--" if ends else "-",
        "mutation_scale": 13,
        "patchA": tail.get_bbox_patch(),
        "patchB": head.get_bbox_patch(),
    }
    # Drawn after the nodes, whose outlines it must know in order to stop at them.
    layer = 5.1 if colour == _PALE else 5.2
    ax.annotate("", head.get_position(), tail.get_position(), arrowprops=arrow, zorder=layer)


def _clearest(start: Array, stop: Array, bend: float, occupied: list[Array]) -> Array:
    """The point on an arrow's curve that is clear of what is drawn, and as central as may be."""
    along, t = stop - start, np.linspace(0.2, 0.75, 23)[:, None]
    points = start + t * along + 2 * t * (1 - t) * bend * np.array([along[1], -along[0]])
    room = np.linalg.norm(points[:, None] - occupied, axis=2).min(axis=1)
    return points[(np.minimum(room, 0.4) - 0.1 * np.abs(t[:, 0] - 0.42)).argmax()]


def _ink(colour: str) -> str:
    return "#8A8A8A" if colour == _PALE else INK


def _text(ax: Axes, place: Array, text: str, **style: Any) -> Text:
    return ax.text(place[0], place[1], text, ha="center", va="center", **style)
