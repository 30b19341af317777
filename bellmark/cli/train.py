"""`bellmark train`."""

import glob
import math
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import Output, notify
from bellmark.cli.evaluate import score_policy
from bellmark.cli.outputs import OutputFiles
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.methods import prepare_method
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.running.diagnosis import EARLIER_FRACTION, additions_of, likely_causes
from bellmark.running.scorer import CURVE_EPISODES, Scorer
from mdp import Agent, Callback, ConvergenceError, Evaluation, Policy, as_policy
from mdp.errors import printable
from mdp.io.files import expand_home, real_path
from mdp.training.registry import method_named
from mdp.training.schedules import EpisodeTotal

STEPS = "{steps}"


def train(
    problem: options.Problem,
    method: Annotated[
        str, Argument(metavar="METHOD", help="A learner, such as q_learning or dqn.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the agent, as .npz.")],
    steps: Annotated[
        int | None, options.count_option("Training steps, or the method's default.")
    ] = None,
    seed: Annotated[int, options.count_option("The agent's seed; 0 by default.")] = 0,
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    settings: options.Settings = None,
    save_every: Annotated[int | None, options.count_option("Also save every N steps.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from FILE, with the settings that it holds.")
    ] = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> Output:
    """Train an agent, save it and evaluate it. Ctrl-C saves it too."""
    files, existing = OutputFiles("train", problem, [method], force=force), _existing_files(out)
    for path in dict.fromkeys([out, *(existing[-1:] if resume else existing)]):
        files.add(path)
    with files.reading():
        opened = options.read_problem(problem, discount, parameters)
    if steps == 0 or save_every == 0:
        raise ValueError("--steps and --save-every must be at least 1.")
    if isinstance(opened, GameProblem) and method_named(method).needs != "game":
        raise ValueError(
            f"{method} plays one side of a game: add -p opponent=random, or use self_play."
        )
    given = parse_assignments(settings or (), "--set")
    with files.reading():
        learner = prepare_method(method, method, opened, given, steps)
    if learner.steps is None:
        raise ValueError(f"{method} does not learn. Use `bellmark solve` or `bellmark evaluate`.")
    agent, total = learner.build(opened, seed), learner.steps
    if resume:
        latest = existing[-1] if existing else out
        overrides: dict[str, Any] = {}
        if discount is not None and opened.underlying_model is not None:
            overrides["discount"] = discount
        overrides |= {} if learner.teacher is None else {"teacher": learner.teacher}
        agent = type(agent).load(latest, opened.given, **overrides | learner.settings)
        files.resume_from(latest)
        if steps is None and isinstance(agent.total, EpisodeTotal):
            raise ValueError(f"{out} had a budget in episodes. Say how far to go, with --steps.")
        total = steps or agent.total or total
    files.check(opened)
    earlier: list[Policy] = []  # To tell whether it is still improving at the end.
    snapshot = Callback(
        lambda _: earlier.append(agent.snapshot()), every=math.ceil(EARLIER_FRACTION * total)
    )
    callbacks = [snapshot] if opened.model else []
    replacing = out in existing and not resume
    out = _train_and_save(agent, total, files, out, save_every or total, callbacks, replacing)
    output = Output(data={"method": method, "steps": agent.steps, "seed": seed, "out": out})
    score = score_policy(as_policy(agent.snapshot(), opened.given), opened, seed=seed)
    additions, causes = additions_of(agent), _causes(agent, opened, earlier, seed)
    output.add(*score.lines, "", **score.data, aids=additions, causes=causes)
    if causes:
        output.add("Likely causes of the regret:", *(f"- {printable(x)}" for x in causes), "")
    if additions is not None:
        output.add(f"Additions to the published algorithm: {', '.join(additions) or 'none'}")
    output.status = files.status
    return output.add(f"Saved {method} after {agent.steps:,} steps: {out}")


def _causes(agent: Agent, problem: NamedProblem, earlier: list[Policy], seed: int) -> list[str]:
    if isinstance(problem, GameProblem):
        return []
    scorer = Scorer(problem, CURVE_EPISODES)
    if problem.model:
        with suppress(ConvergenceError):
            scorer = scorer.solved()

    def evaluate(policy: Policy) -> Evaluation:
        return scorer.evaluate(as_policy(policy, problem.given), seed)

    before = evaluate(earlier[0]).mean if earlier else None
    needed = problem.model or hasattr(agent, "stochastic_policy")
    score = evaluate(agent.snapshot()) if needed else None
    return likely_causes(agent, scorer, score, before, seed)


def _existing_files(out: Path) -> list[Path]:
    """The files that `out` stands for: itself, or those with a number for {steps}, lowest first."""
    if STEPS not in str(out):
        return [out] if real_path(out).exists() else []
    whole = str(expand_home(out).absolute())
    pattern = re.compile(r"(\d+)".join(map(re.escape, whole.split(STEPS))))
    names = glob.glob(glob.escape(whole).replace(STEPS, "*"))  # noqa: PTH207, since it is absolute.
    found = {int(match[1]): Path(name) for name in names if (match := pattern.fullmatch(name))}
    return [found[steps] for steps in sorted(found)]


def _train_and_save(
    agent: Agent,
    total: int,
    files: OutputFiles,
    out: Path,
    every: int,
    callbacks: list[Callback],
    replacing: bool,
) -> Path:
    """Train and save, and return the last file written.

    After Ctrl-C an agent that was to be replaced is kept, and this one gets another name.
    """
    if replacing:
        notify(
            f"{out} already exists, and will be replaced at step {min(every, total):,}. "
            "To continue from it instead, press Ctrl-C and add --resume."
        )
    saved, saved_steps = out, None

    def save(agent: Agent) -> None:
        nonlocal out, saved, saved_steps
        wanted = Path(str(out).replace(STEPS, str(agent.steps)))
        saved, saved_steps = files.save(wanted, agent.save), agent.steps
        if saved != wanted and wanted == out:
            out = saved  # Later saves go to the file that could be written.

    # A checkpoint from Python may be of a later run, which began after step 0.
    start = 0 if isinstance(agent.total, EpisodeTotal) else getattr(agent.total, "start", 0)
    try:
        agent.learn(
            max(0, total - agent.steps),
            total=max(1, total - start),
            callbacks=[Callback(save, every=every), *callbacks],
        )
    except KeyboardInterrupt:
        if replacing and saved_steps is None:
            notify(f"{out} is as it was.")
            others = (out.with_stem(f"{out.stem}-{number}") for number in count(2))
            out = next(path for path in others if not real_path(path).exists())
        save(agent)
        notify(f"Stopped at step {agent.steps:,}. Add --resume to continue from {saved}.")
        raise
    if saved_steps != agent.steps:
        save(agent)
    return saved
