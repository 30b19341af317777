"""A small model's transition graph, with a node for each state and each state-action pair."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.plot.inputs import action_weights, check_model
from mdp.plot.style import GREY, INK, axes_or_new, line_colour, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

MAX_NODES = 80
MAX_EDGES = 200
_LAYOUT_STARTS, _LAYOUT_ITERATIONS = 24, 150
_BEND = 0.18  # The curvature of an arrow, as the `rad` of Matplotlib's arc3.
_PALE = "#D5D5D5"


def graph(model: MDP, *, policy: Any = None, ax: Axes | None = None) -> Axes:
    """Draw states as circles and actions as boxes, with arrows to the next states.

    A box shows its expected reward, and an arrow its probability. An arrow that terminates the
    episode is dashed, and a terminal state is grey. Actions that `policy` never takes are pale.
    """
    check_model(model)
    pairs = np.flatnonzero(model.available)
    if model.n_states + len(pairs) > MAX_NODES or len(model.outcomes) > MAX_EDGES:
        raise ValueError(
            f"a graph can be read up to {MAX_NODES} states and actions, and {MAX_EDGES} outcomes. "
            f"This model has {model.n_states + len(pairs):,} and {len(model.outcomes):,}"
        )
    taken = model.available if policy is None else action_weights(policy, model) > 0
    # The nodes are the states, followed by the available state-action pairs.
    origins, actions = np.divmod(pairs, model.n_actions)
    probabilities = _edge_probabilities(model, pairs)
    links = [(origin, model.n_states + n) for n, origin in enumerate(origins)]
    edges = [*links, *(edge[:2] for edge in probabilities)]
    positions = _layout(edges, model.n_states + len(pairs))
    span = np.ptp(positions, axis=0) + 0.9
    ax = axes_or_new(ax, tuple(span * min(1.4, 15 / span[0], 13 / span[1])))

    low, high = positions.min(axis=0) - 0.4, positions.max(axis=0) + 0.4
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    # Text shrinks with the length of an edge, so that labels in a crowded graph do not overlap.
    shrink = np.clip((ax.bbox.size / span).min() / ax.figure.dpi / 1.05, 0.5, 1)

    def write(at: Array, text: str, size: float, box: dict[str, Any], **style: Any) -> Text:
        style |= {"size": size * shrink, "bbox": {"fc": "white"} | box}
        style.setdefault("zorder", 5)
        return ax.text(at[0], at[1], text, ha="center", va="center", **style)

    nodes, colours = [], {}
    for state, label in enumerate(model.state_labels):
        text, fill = plain_text(label, 16), GREY if model.terminal[state] else "white"
        shape = "circle,pad=0.45" if len(text) <= 4 else "round,pad=0.55,rounding_size=1"
        box = {"boxstyle": shape, "fc": fill, "ec": INK, "lw": 2}
        nodes.append(write(positions[state], text, 14, box, weight="bold"))
    for (state, node), action in zip(links, actions, strict=True):
        colours[node] = colour = line_colour(action) if taken[state, action] else _PALE
        text, reward = plain_text(model.action_labels[action], 16), model.rewards[state, action]
        text += f"\nr = {reward:.4g}" if reward else ""
        box = {"boxstyle": "round,pad=0.3", "ec": colour, "lw": 2}
        nodes.append(write(positions[node], text, 10, box, color=_text_colour(colour)))
        ax.plot(*positions[[state, node]].T, color=colour, linewidth=3, zorder=1)
    occupied = [*positions]
    for (node, state, terminates), probability in probabilities.items():
        # A self-transition bends further, to stay clear of the line from its state.
        bend, colour = _BEND * (2 if (state, node) in links else 1), colours[node]
        line = {"linewidth": 0.7 + 1.3 * probability, "linestyle": "--" if terminates else "-"}
        _draw_arrow(ax, nodes[node], nodes[state], bend, color=colour, **line)
        if probability < 1 - 1e-9:
            occupied.append(_label_position(positions[node], positions[state], bend, occupied))
            box = {"boxstyle": "round,pad=0.1", "ec": "none"}
            write(occupied[-1], f"{probability:.3g}", 9, box, color=_text_colour(colour), zorder=6)
    return ax


def _edge_probabilities(model: MDP, pairs: Array) -> dict[tuple[int, int, bool], float]:
    """Return the probability of each edge: (action's node, next state, whether it terminates)."""
    outcomes, probabilities = model.outcomes, dict[tuple[int, int, bool], float]()
    nodes = model.n_states + pairs.searchsorted(outcomes.pairs())
    edges = zip(nodes, outcomes.next_states(), outcomes.terminated(), strict=True)
    for edge, probability in zip(edges, outcomes.probabilities, strict=True):
        probabilities[edge] = probabilities.get(edge, 0) + probability
    return probabilities


def _layout(edges: list[tuple[int, int]], count: int) -> Array:
    """Return a position for each node, by stress majorisation (Gansner, Koren and North, 2004).

    It minimises the stress, sum w_ij (|x_i - x_j| - d_ij)^2, where d_ij is the length of the
    shortest path and w_ij = 1 / d_ij^2. Each iteration multiplies by the pseudo-inverse of the
    weighted Laplacian, and does not increase the stress.
    """
    from scipy.sparse.csgraph import shortest_path

    lengths = np.zeros((count, count))
    outcome_length = np.clip(1.3 * len(edges) / count - 0.8, 1.5, 2.6)
    # An action is placed nearer to its own state. Those edges are listed first, so written last.
    for source, target in reversed(edges):
        lengths[[source, target], [target, source]] = 1.0 if source < target else outcome_length
    distances = shortest_path(lengths)
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() + 1
    weights = (distances + np.eye(count)) ** -2.0 * (distances > 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    # The method finds only a local minimum, so take the best of many random starts.
    layouts = np.random.default_rng(0).normal(size=(_LAYOUT_STARTS, count, 2))
    for _ in range(_LAYOUT_ITERATIONS):
        separations = np.linalg.norm(layouts[:, :, None] - layouts[:, None], axis=-1)
        ratios = weights * distances / np.maximum(separations, 1e-9)
        layouts = inverse_laplacian @ (ratios.sum(axis=2)[..., None] * layouts - ratios @ layouts)
    best = layouts[(weights * (separations - distances) ** 2).sum(axis=(1, 2)).argmin()]
    best = best @ np.linalg.svd(best, full_matrices=False)[2].T  # The principal axis is horizontal.
    return best * np.where(best[0] > 0, -1, 1) * [1, -1]  # The first state goes to the top left.


def _draw_arrow(ax: Axes, tail: Text, head: Text, bend: float, **style: Any) -> None:
    style |= {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}", "mutation_scale": 13}
    style |= {"patchA": tail.get_bbox_patch(), "patchB": head.get_bbox_patch()}
    # Arrows are drawn after the nodes, whose outlines must be known to clip them.
    layer = 5.1 if style["color"] == _PALE else 5.2
    ax.annotate("", head.get_position(), tail.get_position(), arrowprops=style, zorder=layer)


def _label_position(start: Array, stop: Array, bend: float, occupied: list[Array]) -> Array:
    """Return a point for an arrow's label: away from the `occupied` points, and near its middle."""
    along, t = stop - start, np.linspace(0.2, 0.75, 23)[:, None]
    points = start + t * along + 2 * t * (1 - t) * bend * np.array([along[1], -along[0]])
    clearance = np.linalg.norm(points[:, None] - occupied, axis=2).min(axis=1)
    return points[(np.minimum(clearance, 0.4) - 0.1 * np.abs(t[:, 0] - 0.42)).argmax()]


def _text_colour(colour: str) -> str:
    return "#8A8A8A" if colour == _PALE else INK
