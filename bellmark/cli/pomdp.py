"""What `solve`, `evaluate` and `train` print for a POMDP."""

from pathlib import Path
from typing import Any

from bellmark import pomdp_bounds
from bellmark.cli.console import Output
from bellmark.cli.optima import optimum_of
from bellmark.problems import NamedProblem
from bellmark.results.table import counted
from mdp import POMDP, Evaluation, plot
from mdp._utils.keywords import check_names
from mdp.io.archive import atomic_write
from mdp.io.frames import saves_as_table
from mdp.plot.pomdp import bounds
from mdp.plot.style import CHART_SIZE
from planners import solve


def solve_pomdp(
    problem: NamedProblem,
    limits: dict[str, Any],
    out: Path | None,
    picture: Path | None,
    as_json: bool,
) -> Output:
    """The bounds and the controller. Ctrl-C ends the search, and keeps what it has found."""
    pomdp = problem.pomdp
    assert pomdp is not None
    check_names(limits, ("tolerance", "seconds"), owner="solve", kind="setting")
    best = solve(pomdp, **limits)
    if out is not None:
        (best if saves_as_table(out) else best.policy).save(out)
    if picture is not None:
        from matplotlib.figure import Figure

        figure = Figure(CHART_SIZE, layout="constrained")
        (plot.belief_values if pomdp._has_1d_beliefs else bounds)(best, ax=figure.subplots())
        with atomic_write(picture) as file:
            figure.savefig(file, format=picture.suffix[1:].lower(), dpi=200, bbox_inches="tight")
    if as_json:
        names = ("start_value", "error_bound", "full_sight", "iterations", "stopped")
        frame = best.to_frame().astype(object)
        data = {name: getattr(best, name) for name in names}
        data["policy"] = frame.where(frame.notna(), None).to_dict("records")
        return Output({"problem": problem.name, "discount": pomdp.discount} | data)
    sizes = zip(
        (pomdp.n_states, pomdp.n_actions, pomdp.n_observations),
        ("hidden state", "action", "observation"),
        strict=True,
    )
    lines = [
        f"{problem.name}: {', '.join(counted(*size) for size in sizes)}, discount {pomdp.discount}",
        *pomdp_bounds.optima(best),
        f"The policy earns at least {best.start_value:.6g}. The search made "
        f"{counted(best.iterations, 'trial')}, until {best.stopped}.",
    ]
    return Output("\n".join([*lines, "", repr(best.policy)]))


def add_regret(pomdp: POMDP, score: Evaluation, data: dict[str, Any], lines: list[str]) -> None:
    """Add the regrets of a score with no horizon to its `data` and its `lines` of text."""
    if (best := optimum_of(pomdp, None)) is None:
        return
    least, more = best.start_value - score.mean, pomdp_bounds.further_regrets(best, score.mean)
    least = max(least, 0.0) if score.exact else least
    data |= {"optimum": best.start_value, "error_bound": best.error_bound, "regret": least}
    data |= {"full_sight": best.full_sight, **more}
    regret = f"{least:.6g}" + f" to {more['regret_at_most']:.6g}" * (
        not pomdp_bounds.is_tight(best)
    )
    lines += pomdp_bounds.optima(best)
    lines.append(f"Regret {regret}, and {more['regret_full_sight']:.6g} against full sight")
