"""Randomised protocols from model checking, which Storm builds from its own examples."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.families.model import Model


def _prism(text: str, goal: str, reward: str) -> Model:
    """The least expected `reward` before the label `goal`, in a PRISM program. Needs stormpy."""
    from tempfile import TemporaryDirectory

    import stormpy

    with TemporaryDirectory() as folder:
        (path := Path(folder, "model.nm")).write_text(text)
        program = stormpy.parse_prism_program(str(path))
    query = stormpy.parse_properties(f'R{{"{reward}"}}min=? [F "{goal}"]', program)
    built = stormpy.build_model(program, query)
    table, n = built.transition_matrix, built.nr_states
    first = np.array(built.nondeterministic_choice_indices)
    owners = np.repeat(np.arange(n), np.diff(first))
    n_actions = np.diff(first).max()
    pairs = owners * n_actions + np.arange(owners.size) - first[owners]
    live = ~np.isin(owners, list(built.labeling.get_states(goal)))
    costs, given = np.zeros(owners.size), built.reward_models[reward]
    if given.has_state_rewards:
        costs += np.array(given.state_rewards)[owners]
    if given.has_state_action_rewards:
        costs += np.array(given.state_action_rewards)
    entries = [
        (pairs[row], entry.column, entry.value)
        for row in np.flatnonzero(live).tolist()
        for entry in table.get_row(row)
    ]
    rows, columns, chances = zip(*entries, strict=True)
    rewards = np.full(n * n_actions, -np.inf)
    rewards[pairs[live]] = -costs[live]
    matrix = sp.csr_matrix((chances, (rows, columns)), shape=(n * n_actions, n))
    return Model(matrix, rewards.reshape(n, n_actions), 1.0)


def _example(name: str) -> str:
    """The text of a PRISM program that ships with stormpy."""
    import stormpy

    return (Path(stormpy.__file__).parent / "examples/files/mdp" / name).read_text()


def consensus(size: int = 4, processes: int = 4) -> Model:
    """Aspnes and Herlihy's shared coin with K = size: least expected steps."""
    others = range(3, processes + 1)
    text = _example("coin2.nm").replace("N=2", f"N={processes}")
    text = text.replace("pc1=3 & pc2=3", " & ".join(f"pc{i}=3" for i in (1, 2, *others)))
    for i in others:
        text += f"module process{i} = process1[pc1=pc{i},coin1=coin{i}] endmodule\n"
    return _prism(text.replace("int K;", f"int K={size};"), "finished", "steps")


def firewire(size: int = 36) -> Model:
    """FireWire root contention with delay = size: least expected time."""
    text = _example("firewire.nm").replace("int delay;", f"int delay={size};")
    return _prism(text.replace("double fast;", "double fast=0.5;"), "elected", "time")
