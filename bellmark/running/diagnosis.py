"""Why a trained agent falls short, as far as the record of its training can tell."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.running.scorer import CURVE_EPISODES, Scorer
from mdp import Agent, Evaluation, TabularPolicy, evaluate
from mdp._utils.arrays import Array
from mdp._utils.keywords import options_of
from mdp.training.exploration import aligned_visits
from planners import QLearning, Solution

LOOK_BACK = 0.8  # The share of the run at which a policy is scored, to see if it still improves.
FEW_EPISODES, FEW_TRIES = 30, 10
NO_CAUSE = "The record shows none of the usual causes. It may need more steps, or other settings."


def aids_of(agent: Any) -> list[str] | None:
    """The aids that one of our agents had, or None if it is not one."""
    ours = isinstance(agent, Agent) and type(agent)._additions is not Agent._additions
    return agent._additions() if ours else None


def likely_causes(
    agent: Any, scorer: Scorer, score: Any, earlier: float | None, seed: int
) -> list[str]:
    """A sentence for each cause, and none if the agent is near the optimum.

    `earlier` is its value at `LOOK_BACK` of the run. Where no optimum is known, only what is amiss
    on its face is said, and only an agent with a stochastic policy needs a `score`.
    """
    best = scorer.solution
    if not (isinstance(agent, Agent) and hasattr(agent, "log") and agent.steps):
        return []
    if best is not None and not _is_far(scorer, best, score):
        return []
    _, lengths, returns, truncated = agent.log.rows().T
    if best is not None and truncated.all() and (cause := _limit_too_short(best)):
        return [cause]
    telling = lengths.sum() >= agent.steps / 2  # Else most steps are in no finished episode.
    unexplored = [
        *(_no_reward(returns, truncated, scorer) if telling else ()),
        *(_unvisited(agent, best) if best else ()),
    ]
    if unexplored:
        unexplored[-1] += f" {_advice(agent)}"
    causes = [
        *unexplored,
        *(_few_episodes(agent, len(returns), best) if len(returns) else ()),
        *_only_finishes_by_chance(agent, scorer, score, seed),
        *(_goes_round(agent, best, score, truncated) if best else ()),
        *(_too_hopeful(agent, scorer, best) if best and (returns.any() or not telling) else ()),
        *(_gaining(scorer, score, earlier) if best else _returns_rising(returns)),
    ]
    return causes or ([NO_CAUSE] if best else [])


def _is_far(scorer: Scorer, best: Solution, score: Evaluation) -> bool:
    """Past a twentieth of random play's regret, or a quarter of the optimum."""
    regret = scorer.regret(score.mean if score.exact else score.interval[1])
    random = scorer.regret(evaluate(TabularPolicy.uniform(best.model), best.model).mean)
    return regret > max(scorer.tolerance, min(random / 20, abs(scorer.optimum) / 4))


def _advice(agent: Agent) -> str:
    aids = aids_of(agent)
    could = "count_bonus" in options_of(type(agent)) and agent.has_probabilities
    if could and aids is not None and "count_bonus" not in aids:
        return "Try a count_bonus, or more steps."
    return "It needs more steps, or more exploration."


def _limit_too_short(best: Solution) -> str | None:
    if not (limit := best.model.time_limit):
        return None
    ever, soon = (evaluate(best.policy, best.model, horizon=x).finish_chance for x in (None, limit))
    if ever < 0.5 or soon > 0.001:
        return None
    return (
        f"Training cuts episodes at {limit:,} steps, too soon for even the optimal policy to "
        "finish. Raise the time limit."
    )


def _no_reward(returns: Array, cut: Array, scorer: Scorer) -> Iterator[str]:
    best, episodes = scorer.solution, _counted(len(returns), "episode")
    if not returns.any() and (best is None or scorer.optimum > 0):
        yield f"It never saw a reward in {episodes}."
    elif best is not None and returns.max() <= 0 < scorer.optimum:
        yield f"It never saw a reward worth its cost: the best of {episodes} earned 0 or less."
    elif cut.all() and best is not None:
        if evaluate(best.policy, best.model).finish_chance > 0.5:
            yield f"It never saw an episode end: all {len(cut):,} were cut short."
    elif cut.all() and len(returns) > 1 and returns.min() == returns.max() < 0:
        yield (
            f"It never saw a reward that differed: all {episodes} were cut short with a return of "
            f"{returns[0]:.4g}."
        )


def _unvisited(agent: Agent, best: Solution) -> Iterator[str]:
    model = best.model
    if (visits := aligned_visits(agent, model)) is None:
        return
    time = np.where(model.terminal, 0.0, evaluate(best.policy, model).occupancy)
    if not np.isfinite(time).all():  # The optimum never leaves some states.
        time = np.where(np.isfinite(time), np.minimum(time, 1), 1.0)
    states, actions = np.arange(model.n_states), best.policy.actions
    pay = time * np.abs(np.where(model.terminal, 0.0, model.rewards[states, actions]))
    unseen = (time > 0) & ~visits.any(axis=1)
    seldom = (time > 0) & ((visits * best.optimal_actions).sum(axis=1) < FEW_TRIES)
    for where, least, what in [
        (unseen, 0.02, "never visited"),
        (seldom, 0.2, f"tried the best action fewer than {FEW_TRIES} times in"),
    ]:
        shares = [x[where].sum() / (x.sum() or 1) for x in (time, pay)]
        if max(shares) >= least:
            example = model.state_labels[int(np.argmax(where * time))]
            paid = f", and {shares[1]:.0%} of its rewards and costs fall there" * bool(pay.any())
            yield (
                f"It {what} {_counted(int(where.sum()), 'state')} where the optimum goes, such as "
                f"{example}. The optimum spends {shares[0]:.0%} of its time there{paid}."
            )
            return


def _few_episodes(agent: Agent, episodes: int, best: Solution | None) -> Iterator[str]:
    starts = 1 if best is None else int(np.count_nonzero(best.model.start))
    if episodes < max(FEW_EPISODES, starts / 2):
        where = f"its {starts:,} start states" if starts > 1 else "the start"
        could = "restarts" in options_of(type(agent)) and not agent._resolved.time_limit
        helps = could and "restarts" not in (aids_of(agent) or ())
        advice = "Try restarts=True, or more steps." if helps else "Give it more steps."
        count = _counted(episodes, "episode")
        yield f"It had only {count}, so little practice from {where}. {advice}"


def _only_finishes_by_chance(
    agent: Any, scorer: Scorer, score: Evaluation, seed: int
) -> Iterator[str]:
    def finishing(score: Evaluation) -> float:
        return float(score.finish_chance if score.exact else 1 - score.truncated.mean())

    if not hasattr(agent, "stochastic_policy") or (greedy := finishing(score)) > 0.5:
        return
    if agent.log.rows()[:, 3].all():  # No episode of its own has ever ended.
        return
    sampling = scorer.measure(agent.stochastic_policy(), seed, CURVE_EPISODES)
    if finishing(sampling) >= greedy + 0.25 and sampling.mean > score.mean:
        how = f"finishes {greedy:.0%} of its episodes" if greedy else "never finishes"
        yield (
            f"Its greedy policy {how}, though its stochastic one finishes "
            f"{finishing(sampling):.0%} and earns {sampling.mean:.4g}. Train for longer, "
            "or use agent.stochastic_policy()."
        )


def _goes_round(agent: Agent, best: Solution, score: Evaluation, cut: Array) -> Iterator[str]:
    """The same for an agent with no stochastic policy, whose latest episodes stand in for one."""
    latest = cut[-FEW_EPISODES:]
    if hasattr(agent, "stochastic_policy") or not score.exact or latest.all():
        return
    if score.finish_chance < 1e-9 and evaluate(best.policy, best.model).finish_chance > 0.5:
        advice = "Train for longer."
        if best.model.discount == 1 and np.isfinite(score.mean):  # Its loop costs nothing.
            advice = "With no discount, going nowhere can look as good as going on: try 0.99."
        yield (
            f"Its greedy policy never finishes, though exploring finished "
            f"{np.sum(latest == 0)} of its last {_counted(len(latest), 'episode')}. {advice}"
        )


def _too_hopeful(agent: Any, scorer: Scorer, best: Solution) -> Iterator[str]:
    model, optimum = best.model, scorer.optimum
    if not hasattr(agent, "q_values") or aligned_visits(agent, model) is None:
        return
    starts = np.flatnonzero(model.start)
    expected = agent.values(starts) @ model.start[starts]
    if expected <= optimum + 0.1 * abs(optimum):
        return
    if (initial := getattr(agent, "initial", 0)) > max(optimum, 0):
        why = f"They began at initial={initial:g}. Lower that, or give it more steps."
    elif optimum > 0:  # Otherwise they have only not fallen from 0 yet.
        other = "double_q_learning" if type(agent) is QLearning else "ppo"
        why = f"The greatest of many noisy values is biased upwards. Try {other}."
    else:
        return
    yield (
        f"Its values are too high: it expects {expected:.3g} from the start, where no policy earns "
        f"more than {optimum:.3g}. {why}"
    )


def _gaining(scorer: Scorer, score: Evaluation, earlier: float | None) -> Iterator[str]:
    if earlier is not None and score.exact:
        before, now = scorer.regret(earlier), scorer.regret(score.mean)
        if now < 0.85 * before:
            yield (
                f"It was still improving: its regret fell from {before:.4g} to {now:.4g} "
                "in the last fifth of the run. Give it more steps."
            )


def _returns_rising(returns: Array) -> Iterator[str]:
    if (size := len(returns) // 10) < 5:
        return
    first, before, last = returns[:size], returns[-2 * size : -size], returns[-size:]
    gain, noise = last.mean() - before.mean(), np.sqrt((last.var() + before.var()) / size)
    # At the most that any episode has earned, there may be no more to gain.
    room = last.mean() < returns.max() - 0.05 * np.ptp(returns)
    if room and gain > max(3 * noise, 0.1 * (last.mean() - first.mean())):
        yield (
            f"It was still improving: its last {size:,} episodes earned {last.mean():.4g} on "
            f"average, and the {size:,} before them {before.mean():.4g}. Give it more steps."
        )


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
