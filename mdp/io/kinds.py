"""The kinds of file that Bellmark saves, and the call that opens each."""

from mdp.errors import FileError
from mdp.io.files import FilePath

# These strings are stored in archives, so they never change.
MODEL = "model"
POMDP_MODEL = "POMDP"
GAME = "game"
POLICY = "tabular_policy"
CONTROLLER = "controller"
CHECKPOINT = "checkpoint"
NETWORK_POLICY = "network_policy"
MODEL_PLANNER = "model_planner"
LINEAR_DYNAMICS = "linear_dynamics"
MLP_DYNAMICS = "mlp_dynamics"
RUN = "run"

# For each kind, its description in a message and the call that opens it.
KINDS = {
    MODEL: ("an MDP", "mdp.load(path)"),
    POMDP_MODEL: ("a POMDP", "mdp.load(path)"),
    GAME: ("a game", "mdp.load(path)"),
    POLICY: ("a tabular policy", "mdp.load_policy(path, model)"),
    CONTROLLER: ("a finite-state controller", "mdp.load_policy(path, pomdp)"),
    CHECKPOINT: ("an agent's checkpoint", "bellmark.load(path, problem)"),
    NETWORK_POLICY: ("a network policy", "deep.load(path)"),
    MODEL_PLANNER: ("a planner on a learned model", "deep.load(path)"),
    LINEAR_DYNAMICS: ("a learned linear model", "mdp.LinearDynamics.load(path)"),
    MLP_DYNAMICS: ("a learned neural model", "deep.MLPDynamics.load(path)"),
    RUN: ("one run of a comparison", "bellmark.load(folder), on its results folder"),
}


def wrong_kind(path: FilePath, found: str, wanted: str, agent: object = None) -> FileError:
    """The error for a file that another loader opens, which names that loader.

    Args:
        found: The file's kind.
        wanted: The kind that was asked for, or a description such as "a model".
        agent: For a checkpoint, the name of the agent's class.
    """
    wanted = KINDS[wanted][0] if wanted in KINDS else wanted
    if found not in KINDS:
        return FileError(f"{path} holds a saved {found!r:.60}, not {wanted}.")
    description, call = KINDS[found]
    if found == CHECKPOINT and isinstance(agent, str):
        description, call = f"a checkpoint of {agent:.60}", f"{agent:.60}.load(path, problem)"
    return FileError(f"{path} holds {description}, not {wanted}. Open it with {call}.")
