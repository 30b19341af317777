"""The likely causes of a trained agent's regret, inferred from its training log."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.formatting import pluralize, state_names
from bellmark.running.scorer import CURVE_EPISODES, Scorer, termination_probability
from mdp import MDP, Agent, Evaluation, TabularPolicy, evaluate
from mdp._utils.arrays import Array
from mdp._utils.keywords import options_of
from mdp.training.estimates import q_values_by_state
from mdp.training.exploration import aligned_visits
from planners import ExpectedSarsa, MonteCarlo, QLearning, Sarsa, SarsaLambda, Solution

EARLIER_FRACTION = 0.8  # The point in a run whose score shows whether it is still improving.
FEW_EPISODES, FEW_VISITS = 30, 10
_TEXTBOOK_EPSILON = 0.1
NO_CAUSE = (
    "The training log shows none of the usual causes. It may need more steps, or other settings."
)


def additions_of(agent: Any) -> list[str] | None:
    """The additions to its algorithm that a built-in agent used; None for anything else."""
    reports_them = isinstance(agent, Agent) and type(agent)._additions is not Agent._additions
    return agent._additions() if reports_them else None


def likely_causes(
    agent: Any, scorer: Scorer, score: Any, earlier: float | None, seed: int
) -> list[str]:
    """A sentence for each likely cause, or none if the agent is near the optimum.

    `earlier` is its value at `EARLIER_FRACTION` of the run. Where the optimum is unknown, only the
    checks that need none are made, and only an agent with a stochastic policy needs a `score`.
    """
    solution = scorer.solution
    if not (isinstance(agent, Agent) and hasattr(agent, "log") and agent.steps):
        return []
    if scorer.best is not None and not _is_far_from_optimal(scorer, scorer.best.model, score):
        return []
    _, lengths, returns, truncated = agent.log.rows().T
    unlimited = scorer.problem.horizon is None
    if solution and unlimited and truncated.all() and (cause := _short_time_limit(solution)):
        return [cause]
    if solution and unlimited and (cause := _on_policy_detour(agent, solution)):
        return [cause]
    log_is_complete = lengths.sum() >= agent.steps / 2  # It omits the unfinished episode.
    causes = list(_no_reward_signal(returns, truncated, scorer)) if log_is_complete else []
    if solution:
        causes += _unexplored_states(agent, solution)
    if causes:
        helps = agent.has_probabilities and _lacks_addition(agent, "count_bonus")
        causes[-1] += f" Try {'a count_bonus' if helps else 'more exploration'}, or more steps."
    causes += _few_episodes(agent, len(returns), solution)
    if not truncated.all() and hasattr(agent, "stochastic_policy"):
        causes += _greedy_policy_stalls(agent, scorer, score, seed)
    elif solution:
        causes += _greedy_policy_cycles(solution, score, truncated[-FEW_EPISODES:])
    if solution and (returns.any() or not log_is_complete):
        causes += _overestimated_values(agent, solution)
    causes += _falling_regret(scorer, score, earlier) if scorer.best else _rising_returns(returns)
    return causes or ([NO_CAUSE] if solution else [])


def _is_far_from_optimal(scorer: Scorer, model: MDP, score: Evaluation) -> bool:
    """Whether the regret exceeds 1/20 of the random policy's, or 1/4 of the optimum."""
    optimum = scorer.optimum
    regret = optimum.regret(score.mean if score._computed else score.interval[1])
    random = optimum.regret(scorer.evaluate(TabularPolicy.uniform(model), 0).mean)
    return regret > max(optimum.tolerance, min(random / 20, abs(optimum.value) / 4))


def _lacks_addition(agent: Agent, name: str) -> bool:
    """Whether a built-in agent supports an addition, and did not use it."""
    additions = additions_of(agent)
    return additions is not None and name not in additions and name in options_of(type(agent))


def _short_time_limit(solution: Solution) -> str | None:
    """Detect a time limit within which even the optimal policy almost never terminates."""
    if not (limit := solution.model.time_limit):
        return None
    eventually, within_limit = (
        evaluate(solution.policy, solution.model, horizon=x).finish_chance for x in (None, limit)
    )
    if eventually < 0.5 or within_limit > 0.001:
        return None
    return (
        f"Training truncates episodes at {limit:,} steps, too soon for even the optimal policy to "
        "terminate. Raise the time limit."
    )


def _on_policy_detour(agent: Agent, solution: Solution) -> str | None:
    """Detect a policy that beats the optimal one while both explore, as SARSA's on the cliff."""
    if not isinstance(agent, Sarsa | ExpectedSarsa | SarsaLambda | MonteCarlo):
        return None
    model = solution.model
    own, optimal = (
        evaluate(TabularPolicy.epsilon_greedy(q, _TEXTBOOK_EPSILON, model=model), model).mean
        for q in (q_values_by_state(agent, model), solution.q_values)
    )
    if not own > optimal + 0.01 * abs(optimal):
        return None
    return (
        f"It is on-policy, so it learns what is best while it explores. With epsilon "
        f"{_TEXTBOOK_EPSILON} its policy's value is {own:.4g}, and the optimal policy's only "
        f"{optimal:.4g}. Lower epsilon, or use q_learning, which is off-policy."
    )


def _no_reward_signal(returns: Array, truncated: Array, scorer: Scorer) -> Iterator[str]:
    """Detect training episodes whose returns carry no learning signal."""
    solution, episodes = scorer.solution, pluralize(len(returns), "episode")
    if not returns.any() and (solution is None or scorer.optimum.value > 0):
        yield f"It never saw a reward in {episodes}."
    elif solution is not None and returns.max() <= 0 < scorer.optimum.value:
        yield f"It never saw a positive return in {episodes}."
    elif truncated.all() and solution is not None:
        if evaluate(solution.policy, solution.model).finish_chance > 0.5:
            yield f"It never saw an episode terminate: all {len(truncated):,} were truncated."
    elif truncated.all() and len(returns) > 1 and returns.min() == returns.max() < 0:
        yield f"All {episodes} were truncated with the same return, {returns[0]:.4g}."


def _unexplored_states(agent: Agent, solution: Solution) -> Iterator[str]:
    """Detect states that the optimal policy occupies and the agent never or seldom explored."""
    model = solution.model
    if (visits := aligned_visits(agent, model)) is None:
        return
    occupancy = np.where(model.terminal, 0.0, evaluate(solution.policy, model).occupancy)
    if not np.isfinite(occupancy).all():  # The optimal policy has recurrent states.
        occupancy = np.where(np.isfinite(occupancy), np.minimum(occupancy, 1), 1.0)
    states, actions = np.arange(model.n_states), solution.policy.actions
    reward_mass = occupancy * np.abs(np.where(model.terminal, 0.0, model.rewards[states, actions]))
    unvisited = (occupancy > 0) & ~visits.any(axis=1)
    undersampled = (occupancy > 0) & ((visits * solution.optimal_actions).sum(axis=1) < FEW_VISITS)
    for affected, threshold, what in [
        (unvisited, 0.02, "never visited"),
        (undersampled, 0.2, f"tried the best action fewer than {FEW_VISITS} times in"),
    ]:
        shares = [x[affected].sum() / (x.sum() or 1) for x in (occupancy, reward_mass)]
        if max(shares) >= threshold:
            [example] = state_names(model, [int(np.argmax(affected * occupancy))])
            rewards = f", for {shares[1]:.0%} of its rewards and costs" * bool(shares[1])
            yield (
                f"It {what} {pluralize(int(affected.sum()), 'state')} such as {example}. "
                f"The optimal policy spends {shares[0]:.0%} of its time there{rewards}."
            )
            return


def _few_episodes(agent: Agent, episodes: int, solution: Solution | None) -> Iterator[str]:
    """Detect too few episodes to cover the start states."""
    starts = 1 if solution is None else int(np.count_nonzero(solution.model.start))
    if 0 < episodes < max(FEW_EPISODES, starts / 2):
        affected = f"its {starts:,} start states" if starts > 1 else "the start state"
        helps = _lacks_addition(agent, "restarts") and not agent._resolved.time_limit
        advice = "Try restarts=True, or more steps." if helps else "Give it more steps."
        count = pluralize(episodes, "episode")
        yield f"It had only {count}, so little experience from {affected}. {advice}"


def _greedy_policy_stalls(
    agent: Any, scorer: Scorer, score: Evaluation, seed: int
) -> Iterator[str]:
    """Detect a greedy policy that fails to terminate where the stochastic policy does."""
    if (greedy := termination_probability(score)) > 0.5:
        return
    stochastic = scorer.evaluate(agent.stochastic_policy(), seed, CURVE_EPISODES)
    if (
        rate := termination_probability(stochastic)
    ) >= greedy + 0.25 and stochastic.mean > score.mean:
        how = f"terminates in {greedy:.0%} of episodes" if greedy else "never terminates"
        yield (
            f"Its greedy policy {how}, though its stochastic one does in {rate:.0%} and returns "
            f"{stochastic.mean:.4g}. Train for longer, or use agent.stochastic_policy()."
        )


def _greedy_policy_cycles(solution: Solution, score: Evaluation, truncated: Array) -> Iterator[str]:
    """Detect a greedy policy that cycles, though some recent training episodes terminated."""
    if not score._computed or truncated.all():
        return
    if score.finish_chance < 1e-9 and evaluate(solution.policy, solution.model).finish_chance > 0.5:
        advice = "Train for longer."
        if solution.model.discount == 1 and np.isfinite(score.mean):  # Its cycle has zero reward.
            advice = "With no discount, a cycle can tie with the optimal action: try 0.99."
        yield (
            f"Its greedy policy never terminates, though {np.sum(truncated == 0)} of its last "
            f"{pluralize(len(truncated), 'training episode')} did. {advice}"
        )


def _overestimated_values(agent: Any, solution: Solution) -> Iterator[str]:
    """Detect value estimates above the optimum, from optimistic starts or maximisation bias."""
    model, optimum = solution.model, solution.start_value
    if not hasattr(agent, "q_values") or aligned_visits(agent, model) is None:
        return
    starts = np.flatnonzero(model.start)
    expected = agent.values(starts) @ model.start[starts]
    if expected <= optimum + 0.1 * abs(optimum):
        return
    if (initial := getattr(agent, "initial", 0)) > max(optimum, 0):
        why = f"They began at initial={initial:g}. Lower that, or give it more steps."
    elif optimum > 0:  # Otherwise they may simply not have fallen from 0 yet.
        other = "double_q_learning" if type(agent) is QLearning else "ppo"
        why = f"The maximum of noisy estimates is biased upwards. Try {other}."
    else:
        return
    yield (
        f"Its values are too high: it expects {expected:.3g} from the start, where the optimum is "
        f"only {optimum:.3g}. {why}"
    )


def _falling_regret(scorer: Scorer, score: Evaluation, earlier: float | None) -> Iterator[str]:
    """Detect exact regret that fell by over 15% in the last part of the run."""
    if earlier is not None and score._computed:
        before, now = scorer.optimum.regret(earlier), scorer.optimum.regret(score.mean)
        if now < 0.85 * before:
            yield (
                f"It was still improving: its regret fell from {before:.4g} to {now:.4g} "
                "in the last fifth of the run. Give it more steps."
            )


def _rising_returns(returns: Array) -> Iterator[str]:
    """Detect training returns that rose by over three standard errors in the last tenth."""
    if (size := len(returns) // 10) < 5:
        return
    first, before, last = returns[:size], returns[-2 * size : -size], returns[-size:]
    gain, standard_error = last.mean() - before.mean(), np.sqrt((last.var() + before.var()) / size)
    # Near the best return seen so far, there may be nothing left to gain.
    below_maximum = last.mean() < returns.max() - 0.05 * np.ptp(returns)
    if below_maximum and gain > max(3 * standard_error, 0.1 * (last.mean() - first.mean())):
        yield (
            f"It was still improving: its last {size:,} episodes returned {last.mean():.4g} on "
            f"average, and the {size:,} before them {before.mean():.4g}. Give it more steps."
        )
