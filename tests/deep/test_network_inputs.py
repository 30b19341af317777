"""Every kind of observation reaches a network, and actions come back in the env's own terms."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

import deep
from deep.parts.encoders import channels_first
from deep.parts.observations import Normalizer, Observations
from mdp import MDP, FileError, ModelError, PolicyError, Schedule, evaluate
from mdp.policies.policy import Context
from support.tiny_problems import Scripted, clock, quick, uneven_model, weights


def picture(bit, shape=(10, 10, 3)):
    image = np.zeros(shape, np.uint8)
    image[2 + 4 * bit : 4 + 4 * bit] = 255
    return image


IMAGE, BLANK = spaces.Box(0, 255, (10, 10, 3), np.uint8), np.zeros((10, 10, 3), np.uint8)
# Each space, and an observation in it that tells the two bits apart by one part only.
SPACES = {
    "index": (spaces.Discrete(2), int),
    "matrix": (spaces.Box(0, 1, (2, 2), np.float64), lambda bit: np.eye(2) * bit),
    "scalar": (spaces.Box(0, 1, ()), np.float32),
    "tuple": (
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2, start=4)]),
        lambda b: (1, 4 + b),
    ),
    "multi": (spaces.MultiDiscrete([2, 3], start=[1, 0]), lambda bit: np.array([1 + bit, 2])),
    "nested": (
        spaces.Dict(a=spaces.Tuple([spaces.MultiBinary(2)]), b=spaces.Box(0, 1, (1,))),
        lambda bit: {"b": np.ones(1), "a": (np.array([bit, 0]),)},
    ),
    "image": (IMAGE, picture),
    "grey": (spaces.Box(0, 255, (10, 6), np.uint8), lambda bit: picture(bit, (10, 6))),
    "image beside a number": (
        spaces.Dict(view=IMAGE, bit=spaces.Discrete(2)),
        lambda bit: {"view": BLANK, "bit": bit},
    ),
}


def matching_game(kind):
    """The action should equal the bit that the observation shows."""
    space, show = SPACES[kind]
    return Scripted(
        spaces.Discrete(2),
        observations=space,
        observe=lambda t: show(t % 2),
        pay=lambda t, action: float(action == t % 2),
    )


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_it_learns_from_this_kind_of_observation(name, kind, tmp_path):
    agent = quick(name, matching_game(kind), discount=0, step_size=Schedule.linear(0.003, 0))
    agent.learn(500 if name == "dqn" else 2400).snapshot().save(tmp_path / "policy")
    policy, show = deep.load(tmp_path / "policy"), SPACES[kind][1]
    assert [policy(show(0)), policy(show(1))] == [0, 1]
    assert evaluate(policy, matching_game(kind), episodes=2).mean == 5


def test_frames_are_stored_as_bytes_and_the_default_buffer_fits():
    frames = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    env = Scripted(spaces.Discrete(2), observations=frames, observe=lambda t: frames.low)
    stored = deep.DQN(env).replay.fields.observations
    assert stored[0].nbytes == 4 * 84 * 84
    assert stored.nbytes <= 2**29


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((9, 7), (1, 9, 7)),
        ((9, 7, 3), (3, 9, 7)),
        ((4, 9, 7), (4, 9, 7)),
        ((3, 4, 3), (3, 3, 4)),
        ((2, 9, 7, 3), (6, 9, 7)),
    ],
)
def test_images_are_given_channels_first(shape, expected):
    assert channels_first(torch.empty(1, *shape)).shape[1:] == expected


def test_discrete_parts_are_one_hot():
    rows = Observations(SPACES["tuple"][0]).encode((np.array([2, 0]), np.array([4, 5])))
    assert rows.tolist() == [[0, 0, 1, 1, 0], [1, 0, 0, 0, 1]]


def test_features_let_a_network_act_in_states_that_it_never_saw(tmp_path):
    # Only states 0 and 1 are ever visited. The best action is the state's parity.
    rows = [(s, a, s, 1.0, float(a == s % 2), True) for s in range(20) for a in (0, 1)]
    model = MDP.from_transitions(rows, discount=0.9, start={0: 0.5, 1: 0.5})
    parity = np.arange(20) % 2

    def learned(problem):
        quick("dqn", problem, step_size=0.02).learn(200).save(tmp_path / "agent")
        return deep.load(tmp_path / "agent").act(np.arange(20), Context(None)).tolist()

    assert learned(model.replace(features=1000.0 * parity[:, None])) == parity.tolist()
    assert learned(model) != parity.tolist()


@pytest.mark.parametrize(
    ("kind", "layers"),
    [
        ("index", lambda: [torch.nn.Embedding(2, 4)]),
        ("matrix", lambda: [torch.nn.Linear(2, 4), torch.nn.BatchNorm1d(2), torch.nn.Dropout()]),
        ("image", lambda: [torch.nn.Conv2d(3, 2, 5)]),
    ],
)
def test_a_users_encoder_is_copied_trained_and_saved(kind, layers, tmp_path):
    encoder, path = torch.nn.Sequential(*layers()), tmp_path / "agent.npz"
    original = encoder[0].weight.detach().clone()
    agent = quick("dqn", matching_game(kind), encoder=encoder).learn(50, total=80)
    trained = next(agent.network.encoder.parameters())
    assert torch.equal(encoder[0].weight, original)
    assert not torch.equal(trained, original)

    agent.save(path)
    for problem in (None, matching_game(kind)):
        with pytest.raises(FileError, match="custom encoder"):
            deep.load(path, problem)
    fresh = torch.nn.Sequential(*layers())
    assert np.array_equal(deep.load(path, encoder=fresh).network.weights, weights(agent))


@pytest.mark.parametrize("name", ["ppo", "ddpg", "sac"])
def test_an_output_of_zero_is_the_middle_of_the_box(name):
    box = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
    agent = quick(name, Scripted(box)).learn(80)  # The env asserts that actions are in the box.
    agent.actor.weights.zero_()
    assert agent([1.0]).tolist() == [4, -0.5]
    assert agent.actions.encode(np.array([[6, -1]])).tolist() == [[1, -1]]


def test_the_normaliser_matches_the_moments_of_all_its_rows():
    rows = np.random.default_rng(0).normal(101, 1, (100, 2)).astype(np.float32)
    normalizer = Normalizer(2)
    for part in np.split(rows, [1, 30]):
        normalizer.update(part)
    assert np.allclose(normalizer(rows), (rows - rows.mean(0)) / rows.std(0), atol=1e-4)
    assert normalizer(np.float32([[1e9, -1e9]])).tolist() == [[10, -10]]


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_the_normaliser_is_frozen_while_evaluating_and_saved_with_the_policy(name, tmp_path):
    def env():
        return Scripted(spaces.Discrete(2), observe=lambda t: clock(100 + t % 2 * 2), length=4)

    agent = quick(name, env).learn(200)
    evaluate(agent, lambda: Scripted(spaces.Discrete(2)), episodes=3)
    agent.snapshot().save(tmp_path / "policy")
    for network in (agent.snapshot().network, deep.load(tmp_path / "policy").network):
        assert network.inputs(np.float32([[101], [103]])).ravel().tolist() == [0, 2]


def test_resets_are_never_stored_and_the_last_observation_is():
    env = Scripted(spaces.Discrete(2), observe=clock, length=2)
    steps = quick("ppo", env, envs=2).learn(8).buffer.stored()
    assert steps.observations.ravel().tolist() == [0, 0, 1, 1, 0, 0, 1, 1]
    assert steps.next_observations.ravel().tolist() == [1, 1, 2, 2, 1, 1, 2, 2]


def test_an_env_that_reuses_its_array_does_not_change_stored_steps():
    shared = np.zeros(1, np.float32)
    env = Scripted(spaces.Discrete(2), observe=lambda t: shared.fill(t) or shared)
    steps = quick("dqn", env).learn(3).buffer.stored()
    assert steps.observations.ravel().tolist() == [0, 1, 2]


def test_masks_apply_in_bootstrap_targets():
    # An unavailable action's Q stays near its start, 0, which would lift every value.
    agent = quick("dqn", uneven_model(), step_size=Schedule.linear(0.02, 0)).learn(1200)
    assert agent.values(np.arange(4)) == pytest.approx([-2.368 / 0.82, -1.9, -1, 0], abs=0.15)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_policy_remembers_its_models_masks(name, tmp_path):
    quick(name, uneven_model()).save(tmp_path / "agent")
    for policy in (
        deep.load(tmp_path / "agent", uneven_model()).snapshot(),
        deep.load(tmp_path / "agent"),
    ):
        policy.network.views.layers[-1][1].detach()[:3] = torch.tensor([0.0, 100, 200])
        assert [policy(state) for state in range(3)] == [1, 2, 1]
        assert policy(0, mask=[1, 0, 1]) == 0


def test_masks_apply_in_the_policy_update():
    model = MDP.from_arrays(
        np.ones((1, 3, 1)),
        [[1, 0, 9]],
        layout="state_first",
        discount=0.5,
        available=np.array([[True, True, False]]),
    )
    agent = quick("ppo", model)
    before = copy.deepcopy(agent).actor.views.layers[-1][0]
    moved = (agent.learn(80).actor.views.layers[-1][0] != before).any(dim=0)
    assert moved.tolist() == [True, True, False]


def test_a_mask_that_allows_nothing_is_refused():
    class Stuck(Scripted):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"action_mask": np.zeros(2, np.int8)}

    with pytest.raises(ModelError, match="allows no action"):
        deep.DQN(Stuck(spaces.Discrete(2)))


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("index", np.nan),
        ("index", -1),
        ("index", 2),
        ("tuple", (3, 4)),
        ("multi", np.array([3, 0])),
        ("matrix", np.ones(3)),
    ],
)
def test_an_observation_outside_its_space_stops_training(kind, wrong):
    env = matching_game(kind)
    usual, env.observe = env.observe, lambda t: wrong if t == 3 else usual(t)
    with pytest.raises(ModelError, match="observation that is not in"):
        quick("dqn", env).learn(5)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_terminal_state_is_worth_nothing(name):
    going, over = quick(name, uneven_model()).learn(100).values((0, 3))
    assert going < over == 0


def test_wrong_observations_are_refused_with_the_reason():
    vectors, indices = quick("dqn", "CartPole-v1"), quick("dqn", uneven_model())
    with pytest.raises(ValueError, match="batch of observations"):
        vectors.q_values(np.zeros(4))
    with pytest.raises(PolicyError, match="not finite"):
        vectors([np.nan, 0, 0, 0])
    with pytest.raises(ValueError, match="whole numbers in Discrete"):
        indices(-1)
    with pytest.raises(ValueError, match="cannot read observations from Text"):
        deep.DQN(Scripted(spaces.Discrete(2), observations=spaces.Text(3)))
