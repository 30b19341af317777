"""Control that learns from each step or episode and keeps no model. The rules are in rules.py."""

from typing import Any

from mdp.checks import check_choice, check_fraction
from mdp.problems import ProblemLike
from mdp.training.schedules import Schedule
from planners.td.learner import TabularLearner
from planners.td.memory import EXPECTED, SAMPLED, Episode, Rule, Traces, Twins

# An on-policy method values the policy that explores, so its exploration must end at 0.
_FADING_EPSILON = Schedule.piecewise({0.0: 1.0, 0.5: 0.1, 1.0: 0.0})
_LONGEST_RETURN = 20_000


class QLearning(TabularLearner):
    """Q(s, a) moves towards r + discount * max Q(s', .), whichever action is taken next."""


class DoubleQLearning(TabularLearner):
    """Q-learning with two tables: one picks the best next action, and the other values it.

    That removes the upward bias of a maximum over noisy estimates. It acts on the tables' mean.
    """

    def __init__(self, problem: ProblemLike, **options: Any) -> None:
        super().__init__(problem, **options)
        self._memory = self._memory._replace(twins=Twins.of(self._memory.table))


class Sarsa(TabularLearner):
    """Q(s, a) moves towards r + discount * Q(s', a'), where a' is the action taken next."""

    _default_epsilon = _FADING_EPSILON
    _target = SAMPLED


class ExpectedSarsa(TabularLearner):
    """Q(s, a) moves towards r + discount * the mean of Q(s', .) under the exploring policy."""

    _default_epsilon = _FADING_EPSILON
    _target = EXPECTED


class SarsaLambda(Sarsa):
    """SARSA whose TD error also updates earlier pairs, by (discount * trace_decay) ^ age.

    A step costs the same however many states there are. `traces` is "replacing" or "accumulating".
    """

    def __init__(
        self,
        problem: ProblemLike,
        *,
        trace_decay: float = 0.5,
        traces: str = "replacing",
        **options: Any,
    ) -> None:
        super().__init__(problem, **options)
        self._rule = with_traces(self._rule, trace_decay, traces)
        self.trace_decay, self.traces = self._rule.trace_decay, traces
        self._memory = self._memory._replace(traces=Traces.of(self._memory.table.q))


class MonteCarlo(TabularLearner):
    """After each episode, Q(s, a) moves towards the return after its first, or every, visit.

    An episode that is cut, or has run for 20,000 steps, takes the rest of its return from Q.
    """

    _default_epsilon = _FADING_EPSILON
    _target = SAMPLED

    def __init__(self, problem: ProblemLike, *, first_visit: bool = True, **options: Any) -> None:
        super().__init__(problem, **options)
        self.first_visit = check_flag("first_visit", first_visit)
        self._rule = self._rule._replace(first_visit=self.first_visit)
        episode = Episode.of(self._memory.table, _LONGEST_RETURN)
        self._memory = self._memory._replace(episode=episode)


def with_traces(rule: Rule, trace_decay: float, traces: str) -> Rule:
    """`rule` with these traces."""
    return rule._replace(
        trace_decay=check_fraction("trace_decay", trace_decay),
        replacing=check_choice("traces", traces, ["accumulating", "replacing"]) == "replacing",
        # Default step sizes start at 1, and a larger trace would overshoot its target.
        trace_limit=1.0 if rule.by_visits else rule.trace_limit,
    )


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is True or False; the text "false" would otherwise count as true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)
