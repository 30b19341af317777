"""`bellmark train`."""

import dataclasses
import math
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import Output, notify
from bellmark.cli.evaluate import score_policy
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.methods import MethodSpec, prepare_method
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.running.diagnosis import EARLIER_FRACTION, additions_of, likely_causes
from bellmark.running.scorer import CURVE_EPISODES, Scorer
from mdp import Agent, Callback, ConvergenceError, Evaluation, FileError, Policy, as_policy
from mdp.errors import printable
from mdp.io.archive import read_archive
from mdp.io.kinds import CHECKPOINT
from mdp.training.registry import method_named
from mdp.training.schedules import EpisodeTotal


def train(
    problem: options.Problem,
    method: Annotated[
        str, Argument(metavar="METHOD", help="A learner, such as q_learning or dqn.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the agent, as .npz.")],
    steps: Annotated[int | None, options.count_option("The budget, or the method's own.")] = None,
    seed: Annotated[int, options.count_option("The agent's seed; 0 by default.")] = 0,
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    settings: options.Settings = None,
    save_every: Annotated[int | None, options.count_option("Also save every N steps.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from FILE, with the settings that it holds.")
    ] = False,
    as_json: options.AsJson = False,
) -> Output:
    """Train one agent, save it and score it. Ctrl-C saves it too."""
    options.check_output(out, problem)
    _check_replaceable(out)
    opened = options.read_problem(problem, discount, parameters)
    if steps == 0 or save_every == 0:
        raise ValueError("--steps and --save-every must be at least 1.")
    if isinstance(opened, GameProblem) and method_named(method).needs != "game":
        raise ValueError(
            f"{method} plays one side of a game: add -p opponent=random, or use self_play."
        )
    learner = prepare_method(
        method, method, opened, parse_assignments(settings or (), "--set"), steps
    )
    if learner.steps is None:
        raise ValueError(f"{method} does not learn. Use `bellmark solve` or `bellmark evaluate`.")
    agent, total = learner.build(opened, seed), learner.steps
    if resume:
        agent = _load_checkpoint(agent, learner, opened, out)
        if steps is None and isinstance(agent.total, EpisodeTotal):
            raise ValueError(f"{out} had a budget in episodes. Say how far to go, with --steps.")
        total = steps or agent.total or total
    earlier: list[Policy] = []  # To tell whether it is still improving at the end.
    snapshot = Callback(
        lambda _: earlier.append(agent.snapshot()), every=math.ceil(EARLIER_FRACTION * total)
    )
    callbacks = [snapshot] if opened.model else []
    _train_and_save(
        agent, total, out, save_every or total, callbacks, replacing=out.exists() and not resume
    )
    output = score_policy(as_policy(agent.snapshot(), opened.given), opened, as_json, seed=seed)
    additions, causes = additions_of(agent), _causes(agent, opened, earlier, seed)
    if isinstance(output.content, str):
        lines = ["", "Likely causes:", *(f"- {printable(x)}" for x in causes)] if causes else []
        lines += (
            ["", f"Additions to the algorithm: {', '.join(additions) or 'none'}"]
            if additions is not None
            else [""]
        )
        lines += [f"Saved {method} after {agent.steps:,} steps: {out}"]
        return dataclasses.replace(output, content="\n".join([output.content, *lines]))
    return Output(
        {"method": method, "steps": agent.steps, "seed": seed, "out": out}
        | output.content
        | {"aids": additions, "causes": causes}
    )


def _causes(agent: Agent, problem: NamedProblem, earlier: list[Policy], seed: int) -> list[str]:
    if isinstance(problem, GameProblem):
        return []
    scorer = Scorer(problem, CURVE_EPISODES)
    if problem.model:
        with suppress(ConvergenceError):
            scorer = Scorer.of(problem, CURVE_EPISODES, {})

    def evaluate(policy: Policy) -> Evaluation:
        return scorer.evaluate(as_policy(policy, problem.given), seed)

    before = evaluate(earlier[0]).mean if earlier else None
    needed = problem.model or hasattr(agent, "stochastic_policy")
    score = evaluate(agent.snapshot()) if needed else None
    return likely_causes(agent, scorer, score, before, seed)


def _train_and_save(
    agent: Agent, total: int, out: Path, every: int, callbacks: list[Callback], *, replacing: bool
) -> None:
    """Train and save. After Ctrl-C an existing agent is kept, and this one gets another name."""
    if replacing:
        notify(
            f"{out} already holds an agent, which will be replaced at step {min(every, total):,}. "
            "To go on from it instead, press Ctrl-C and add --resume."
        )

    def save(agent: Agent) -> None:
        nonlocal replacing
        agent.save(str(out).replace("{steps}", str(agent.steps)))
        replacing = False

    # A checkpoint from Python may be of a later run, which began after step 0.
    start = 0 if isinstance(agent.total, EpisodeTotal) else getattr(agent.total, "start", 0)
    try:
        agent.learn(
            max(0, total - agent.steps),
            total=max(1, total - start),
            callbacks=[Callback(save, every=every), *callbacks],
        )
    except KeyboardInterrupt:
        if replacing:
            notify(f"{out} is as it was.")
            others = (out.with_stem(f"{out.stem}-{format_number}") for format_number in count(2))
            out = next(path for path in others if not path.exists())
        save(agent)
        notify(f"Stopped at step {agent.steps:,}. Add --resume to go on from {out}.")
        raise
    if replacing or agent.steps % every:
        save(agent)


def _check_replaceable(out: Path) -> None:
    try:
        if out.exists():
            read_archive(out, kind=CHECKPOINT)
    except FileError:
        raise FileError(f"{out} exists, and is not a saved agent. Give another name.") from None


def _load_checkpoint(new: Agent, learner: MethodSpec, problem: NamedProblem, path: Path) -> Agent:
    teacher = {} if learner.teacher is None else {"teacher": learner.teacher}
    return type(new).load(path, problem.given, **learner.settings, **teacher)
