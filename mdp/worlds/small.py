"""Small problems that never end."""

from itertools import product
from typing import NamedTuple

from mdp._utils.checks import check_choice, check_count, check_number
from mdp._utils.keywords import explains_keywords
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import Outcomes, check_room, uniform


@explains_keywords
def two_states(*, discount: float = 0.95) -> MDP:
    """Take 5 and perhaps play again, or take 10 and lose for ever (Puterman, Section 3.1)."""
    table = {
        1: {"a": [(1, 0.5, 5), (2, 0.5, 5)], "b": [(2, 1.0, 10)]},
        2: {"a": [(2, 1.0, -1)]},
    }
    return from_function(1, table.__getitem__, lambda s, a: table[s][a], discount=discount)


@explains_keywords
def river_swim(*, length: int = 6, version: str = "strehl", discount: float = 0.95) -> MDP:
    """Swim against a current to a large reward, or drift to a small one (RiverSwim).

    `version` is "strehl" (Strehl and Littman, 2008) or "osband" (Osband, Russo and Van Roy, 2013).
    """
    last = check_count("length", length, least=3) - 1
    strehl = check_choice("version", version, ["strehl", "osband"]) == "strehl"
    check_room(last + 1, 4 * (last + 1))
    # The chances of going down, staying and going up when swimming right.
    at_bank = (0, 0.7, 0.3) if strehl else (0, 0.4, 0.6)
    midstream = (0.1, 0.6, 0.3) if strehl else (0.05, 0.6, 0.35)
    at_source = (0.7, 0.3, 0) if strehl else (0.4, 0.6, 0)
    small_reward, large_rewards = (5, (0, 10_000, 0)) if strehl else (0.005, (1, 1, 1))

    def outcomes(state: int, action: str) -> Outcomes:
        if action == "left":
            yield max(state - 1, 0), 1, small_reward if state == 0 else 0
        else:
            chances = {0: at_bank, last: at_source}.get(state, midstream)
            rewards = large_rewards if state == last else (0, 0, 0)
            yield from zip((state - 1, state, state + 1), chances, rewards, strict=True)

    start = uniform([1, 2] if strehl else [0])
    return from_function(start, ["left", "right"], outcomes, discount=discount)


class Pose(NamedTuple):
    """Where the robot is and which way it faces. It equals, and prints as, a plain tuple."""

    x: int
    y: int
    heading: int

    def __repr__(self) -> str:
        return repr(tuple(self))


@explains_keywords
def heading_robot(*, slip: float = 0.0, discount: float = 0.9) -> MDP:
    """A robot with twelve clock headings drives between lanes to a goal (UCLA, EE209AS).

    The state is (x, y, heading), with y upward. Before a move the heading slips an hour each way
    with probability `slip`. The robot then goes one cell forward or backward, and turns.
    """
    slip = check_number("slip", slip, least=0, most=0.5)
    drives = {
        f"{gear}{side}": (sign, turn)
        for gear, sign in (("forward", 1), ("backward", -1))
        for side, turn in ((" left", -1), ("", 0), (" right", 1))
    }

    def outcomes(pose: Pose, action: str) -> Outcomes:
        reward = _ground(pose.x, pose.y)
        if action == "stay":
            yield pose, 1, reward
            return
        sign, turn = drives[action]
        for error, chance in ((-1, slip), (0, 1 - 2 * slip), (1, slip)):
            heading = pose.heading + error
            east, north = [(0, 1), (1, 0), (0, -1), (-1, 0)][(heading + 1) % 12 // 3]
            x, y = (min(max(at, 0), 5) for at in (pose.x + sign * east, pose.y + sign * north))
            yield Pose(x, y, (heading + turn) % 12), chance, reward

    poses = uniform(map(Pose._make, product(range(6), range(6), range(12))))
    actions = ["stay", *drives]
    model = from_function(poses, actions, outcomes, discount=discount, action_labels=actions)
    return model.replace(start=(1, 4, 6))


def _ground(x: int, y: int) -> float:
    """The reward for being in a cell: on the border, a lane marker, the goal or the road."""
    if x in (0, 5) or y in (0, 5):
        return -100
    if x in (2, 4) and y >= 2:
        return -10
    return 1 if (x, y) == (3, 4) else 0
