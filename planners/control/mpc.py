"""Model predictive control by sampling."""

from mdp._utils.checks import check_choice, check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.shooting import Shooting
from mdp.envs.problem import ProblemLike
from mdp.policies.policy import Policy

_METHODS = ("cross_entropy", "random_shooting")


@explains_keywords
def mpc(
    problem: ProblemLike,
    *,
    method: str = "cross_entropy",
    horizon: int | None = None,
    samples: int | None = None,
    iterations: int | None = None,
    hold: int | None = None,
    discount: float = 1.0,
    seed: Seed = 0,
) -> Policy:
    """A policy that plans `horizon` steps ahead in every state, and takes the plan's first action.

    It seeks the actions that maximise r_0 + discount r_1 + ... under the dynamics' `mean_step`.
    Nothing beyond the horizon counts, so a more distant reward is never found.

    Args:
        problem: A `Dynamics`, or a classic-control env or id. Actions are discrete or bounded.
        method: "cross_entropy" fits each round's sampling distribution to the best eighth of the
            previous round; "random_shooting" has one round.
        horizon: By default 20, or 30 for discrete actions.
        samples: The sequences in a round: by default 64, or 192 for random shooting or
            discrete actions.
        iterations: The rounds of the cross-entropy method, by default 4.
        hold: The steps for which a sequence keeps each action: by default 4 for continuous
            actions, where it makes the search far smaller, and 1 for discrete ones.
    """
    shooting = check_choice("method", method, _METHODS) == "random_shooting"
    if iterations is None:
        iterations = 1 if shooting else 4
    if shooting and check_count("iterations", iterations) > 1:
        raise ValueError('random shooting has one round: for more, use method="cross_entropy"')
    return Shooting(
        dynamics_of(problem),
        horizon=horizon,
        samples=samples,
        iterations=iterations,
        hold=hold,
        discount=discount,
        seed=seed,
    )
