"""The command line, called in this process."""

import json
import signal
from pathlib import Path

import gymnasium as gym
import pytest

from bellmark import comparisons
from bellmark.cli import main
from bellmark.inputs.problems import WORLDS
from mdp import evaluate, worlds
from planners import QLearning

EXAMPLES = Path(__file__).parents[3] / "examples"
TABLE = "state,action,next_state,probability,reward\nA,stay,A,1,1\nA,go,B,1,0\nB,stay,B,1,3\n"


@pytest.fixture
def bellmark(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its output: parsed, if it is JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BELLMARK_TRACEBACK", raising=False)
    monkeypatch.setattr(comparisons, "comparison_page", lambda *_: "")
    monkeypatch.setattr(comparisons, "sweep_page", lambda *_: "")
    Path("table.csv").write_text(TABLE, "utf-8")

    def run(line, *more, status=0):
        code = main([*line.split(), *map(str, more)])
        out, run.err = capsys.readouterr()
        assert code == status, run.err
        return json.loads(out, parse_constant=pytest.fail) if out and "--json" in line else out

    return run


def test_solve_prints_parallel_lists(bellmark):
    found = bellmark("solve table.csv --discount 0.5 --json")
    assert (found["states"], found["policy"]) == (["A", "B"], ["go", "stay"])
    assert found["values"] == pytest.approx([3, 6], abs=found["error_bound"])
    assert found["start_value"] == pytest.approx(4.5)


def test_solve_takes_a_temperature_and_a_horizon(bellmark):
    found = bellmark("solve table.csv --discount 0 --temperature 1 --out policy.csv --json")
    stay = found["probabilities"][0][found["actions"].index("stay")]
    assert (found["policy"], stay) == (["stay", "stay"], pytest.approx(0.7310586))
    assert "probability" in Path("policy.csv").read_text("utf-8")
    assert "likeliest" in bellmark("solve gridworld_4x3 --temperature 0.1 --horizon 4")
    found = bellmark("solve tiger --discount 1 --horizon 3 --json")
    assert found["start_value"] == pytest.approx(2.72)
    assert "0 for player 0 over 4 steps" in bellmark("solve tic_tac_toe --horizon 4")
    bellmark("solve table.csv --discount 0.5 --device cuda --horizon 2", status=2)
    assert "only on the CPU" in bellmark.err


def test_infinite_loss_is_text_in_json(bellmark):
    Path("trap.txt").write_text("S#G\n", "utf-8")
    found = bellmark("solve trap.txt --discount 1 --param step_reward=-1 --json")
    assert (found["start_value"], found["states"][0], found["policy"][-1]) == ("-inf", [0, 0], None)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ("FrozenLake-v1", 0.542026),
        ("FrozenLake-v1 --discount 1 --horizon 100", 0.744190),
        ("FrozenLake-v1 -p is_slippery=false --method policy_iteration", 0.99**5),
        ("Taxi-v4 -p is_rainy=true -p mask=false", 2.247629),
        ("gridworld_4x3 --param slip=0 --tolerance 1e-9", 0.8),
        ("table.csv --discount 0.5 --param start=B", 6),
    ],
)
def test_solve_finds_known_values(bellmark, arguments, value):
    assert bellmark(f"solve {arguments} --json")["start_value"] == pytest.approx(value, abs=2e-6)


def test_solve_gives_the_average_reward(bellmark):
    found = bellmark("solve table.csv --discount 1 --method average_reward --json")
    assert found["gain"] == pytest.approx([3, 3])


@pytest.mark.parametrize(
    ("name", "text", "gain"),
    [
        ("table.csv", TABLE, 3),
        ("loop.mdp", "values: reward\nstates: 1\nactions: 1\nT: 0\nidentity\nR: * : * : * 2\n", 2),
        ("map.txt", "S . +1\n", 0),
    ],
)
def test_the_average_reward_needs_no_discount(bellmark, name, text, gain):
    Path(name).write_text(text, "utf-8")
    found = bellmark(f"solve {name} --method average_reward --json")
    assert found["start_gain"] == pytest.approx(gain, abs=1e-9)
    bellmark(f"solve {name}", status=2)
    assert "--discount 0.95" in bellmark.err


def test_solve_goes_through_the_grid_of_a_classic_env(bellmark):
    assert "approximated on a 11 x 11 grid: 121 states" in bellmark("solve Pendulum-v1 -s bins=11")


def test_the_arrows_that_solve_prints_read_back_as_an_optimal_policy(bellmark):
    _, arrows, values = bellmark("solve gridworld_4x3 --plot grid.png").split("\n\n")
    assert values.split()[:3] == ["0.812", "0.868", "0.918"]
    assert Path("grid.png").read_bytes().startswith(b"\x89PNG")
    Path("arrows.txt").write_text(arrows, "utf-8")
    assert bellmark("evaluate gridworld_4x3 arrows.txt --json")["regret"] == 0


@pytest.mark.parametrize("name", ["best.csv", "best.npz"])
def test_the_policy_that_solve_saves_is_one_that_evaluate_reads(bellmark, name):
    bellmark(f"solve table.csv --discount 0.5 --out {name}")
    assert bellmark(f"evaluate table.csv {name} --discount 0.5 --json")["mean"] == 4.5


def test_evaluate_says_where_a_typed_policy_loses(bellmark):
    Path("mine.csv").write_text("state,action\nA,stay\nB,stay\n", "utf-8")
    found = bellmark("evaluate table.csv mine.csv --discount 0.5 --json")
    assert (found["mean"], found["regret"], *found["blame"]) == pytest.approx((4, 0.5, 0.5, 0))
    assert "A stay go 0.5 100%" in " ".join(
        bellmark("evaluate table.csv mine.csv --discount .5").split()
    )
    sampled = bellmark("evaluate table.csv mine.csv --discount 0.5 --episodes 400 --json")
    assert not sampled["exact"]
    assert sampled["interval"][0] < 4 < sampled["interval"][1]


def test_a_log_is_solved_and_its_report_stays_out_of_the_json(bellmark):
    Path("log.csv").write_text("s,a,r,sp\nx,a,1,x\nx,a,3,x\n", "utf-8")
    assert bellmark("solve log.csv --discount 0.5 --json")["values"] == pytest.approx([4])
    assert bellmark.err.startswith("Warning: ")


def test_what_an_env_prints_stays_out_of_the_json(bellmark, monkeypatch):
    def chatty():
        print("hello")
        return gym.make("CartPole-v1").unwrapped

    monkeypatch.setitem(
        gym.registry, "Chatty-v0", gym.envs.registration.EnvSpec("Chatty-v0", chatty)
    )
    assert bellmark("evaluate Chatty-v0 random --episodes 2 --json")["episodes"] == 2
    assert "hello" in bellmark.err


@pytest.mark.parametrize("method", ["sarsa", "rtdp", "dqn"])
def test_train_writes_a_file_that_evaluate_accepts(bellmark, method):
    if method == "dqn":
        pytest.importorskip("torch")
    trained = bellmark(f"train FrozenLake-v1 {method} --steps 1,500 --out a/agent.npz --json")
    assert trained["steps"] == 1500
    assert bellmark("evaluate FrozenLake-v1 a/agent.npz --json")["mean"] == trained["mean"]
    bellmark("evaluate gridworld_4x3 a/agent.npz", status=2)
    assert "was trained on observations Discrete(16)" in bellmark.err


def test_training_resumes_exactly_after_ctrl_c(bellmark, monkeypatch):
    import signal

    train = QLearning._train

    def interrupted(self, steps):
        train(self, steps)
        if self.steps > 100:
            signal.raise_signal(signal.SIGINT)

    command = "train forest q_learning --steps 5000 --seed 3 --out agent.npz"
    with monkeypatch.context() as patch:
        patch.setattr(QLearning, "_train", interrupted)
        bellmark(command, status=130)
    assert "--resume" in bellmark.err
    assert 100 < QLearning.load("agent.npz", worlds.forest()).steps < 5000
    found = bellmark(f"{command} --resume --json")
    whole = QLearning(worlds.forest(), seed=3).learn(5000)
    resumed = QLearning.load("agent.npz", worlds.forest())
    assert (resumed.q_values([0, 1, 2]) == whole.q_values([0, 1, 2])).all()
    assert found["mean"] == evaluate(whole, worlds.forest()).mean


def test_compare_ends_by_naming_its_report_and_can_be_run_again(bellmark):
    command = (
        "compare FrozenLake-v1 --methods value_iteration,sarsa --steps 1e3 --seeds 2 --out demo"
    )
    first = bellmark(command)
    assert first.splitlines()[-1] == f"Report: {Path('demo/report.html')}"
    assert bellmark(command) == first
    assert "6 of the 6 runs" in bellmark.err
    assert "steps: 1000 (now 2000)" in (
        bellmark(command, "--steps", 2000, status=2) or bellmark.err
    )


def test_compare_takes_settings_and_a_sweep(bellmark):
    found = bellmark("compare forest -m a=sarsa -s a.steps=70 --sweep ages=3,5 --seeds 4,9 --json")
    rows = [(run["ages"], run["seed"], run["steps"]) for run in found["runs"] if run["steps"]]
    assert rows == [(3, 4, 70), (3, 9, 70), (5, 4, 70), (5, 9, 70)]


def test_compare_takes_a_grid_or_several_problems(bellmark):
    found = bellmark("compare forest -m solve --sweep ages=3,5 --sweep fire=0,0.5 --seeds 1 --json")
    assert found["over"] == ["ages", "fire"] and len(found["objectives"]) == 4
    line = "compare forest gambler -m solve -p gambler.goal=4 --horizon 2 --seeds 2 --json"
    found = bellmark(line)
    assert [row["iqm"] for row in found["aggregate"]] == [0, 1]
    assert all("within 2 steps" in each["objective"] for each in found["objectives"])


def test_an_experiment_may_have_several_problems(bellmark):
    text = 'methods = "sarsa"\nseeds = 1\npoints = 3\nsteps = { a = 10, b = 20 }\n'
    text += 'discount = 0.5\nhorizon = { b = 2 }\n[problem]\na = "forest"\nb = "table.csv"\n'
    Path("two.toml").write_text(f"{text}[parameters.b]\nstart = 'A'")
    found = bellmark("run two.toml --json")
    assert [run["steps"] for run in found["runs"]] == [10, None, 20, None]
    assert found["objectives"][1]["optimum"] == 1.5


def test_a_failing_run_gives_status_1_and_still_the_table(bellmark, monkeypatch):
    monkeypatch.setattr(QLearning, "_train", lambda *_: 1 / 0)
    found = bellmark("compare forest -m q_learning,solve --seeds 1 --json", status=1)
    assert [row["failed"] for row in found["summary"]] == [1, 0, 0]
    assert "ZeroDivisionError" in bellmark.err


def test_the_example_experiment_runs(bellmark):
    found = bellmark("run --seeds 1 --steps 200 --out here --json", EXAMPLES / "experiment.toml")
    assert len(found["runs"]) == 5 * 5
    # With no slip: five moves, and then 1 for leaving by the exit.
    optimum = 0.95**5 - 0.04 * sum(0.95**step for step in range(5))
    assert found["objectives"][0]["optimum"] == pytest.approx(optimum)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_experiments_paths_are_relative_to_its_file(bellmark, encoding):
    Path("lab").mkdir()
    Path("table.csv").rename("lab/tablé.csv")
    text = 'problem="tablé.csv"\r\nmethods="sarsa"\r\ndiscount=0.5\r\nsteps=50\r\nseeds=1\r\n'
    Path("lab/one.toml").write_bytes(f"{text}[sweep]\r\nsarsa.epsilon = [0, 1]".encode(encoding))
    found = bellmark("run lab/one.toml --json")
    assert found["over"] == "sarsa.epsilon"
    assert Path(found["report"]) == Path("lab/one-results/report.html")


START = 'problem = "forest"\nmethods = ["sarsa"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "step = 5", "Did you mean 'steps'"),
        (START + "Steps = 5", "Did you mean 'steps'"),
        (START + 'steps = "5"', "Write steps = 50_000"),
        (START + "discount = 0,9", "line 3"),
        (START + "steps =\xa05", "no-break spaces"),
        (START + "[settings.sarsa]\nepsilom = 1", "Did you mean 'epsilon'"),
        (START + "[settings]\nepsilon = 1", "settings go by method"),
        (START + "[parameters]\nfires = 1", "Did you mean 'fire'"),
        (START + "[sweep]\nfire = [0]\nagez = [3]", "Did you mean 'ages'"),
        (START + "[sweep]\nfire = 0", "a list of its values"),
        (START + "seeds = " + "[" * 5000, "too deeply"),
        ('methods = ["sarsa"]', "needs a line such as problem ="),
        ('problem = "os:X-v0"\nmethods = ["sarsa"]', "names a module to import"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_bad_experiment_is_refused_before_anything_runs(bellmark, text, message):
    Path("bad.toml").write_text(text, "utf-8")
    bellmark("run bad.toml", status=2)
    assert message in bellmark.err
    assert not Path("bad-results").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve frozenlake-v1", "Did you mean 'FrozenLake-v1'"),
        ("solve missing.csv", "Cannot read missing.csv"),
        ("solve table.csv", "discount"),
        ("solve table.csv --discount 1", "average"),
        ("solve table.csv --discount .5 --out table.csv", "holds the problem itself"),
        ("solve forest --discount 2", "from 0 to 1"),
        ("solve forest --discount nan", "from 0 to 1"),
        ("solve forest -p fire", "KEY=VALUE"),
        ("solve forest -p fire=0,1", "must be a number"),
        ("solve forest --method value_iterations", "Did you mean 'value_iteration'"),
        ("solve forest --out best.json", "end its name in"),
        ("solve forest --plot best.txt", "end its name in"),
        ("solve forest --horizon 2.5", "not a whole number"),
        ("solve FrozenLake-v1 -p map_name=9x9", "Gymnasium cannot make"),
        ("solve Taxi-v4 -p fickle_passenger=true", "does not follow its transition table"),
        ("evaluate forest sarsa", "must learn first"),
        ("evaluate forest table.csv", "holds an MDP, not a policy"),
        ("train forest solve --out a.npz", "does not learn"),
        ("train forest sarsa --out table.csv", "--force"),
        ("train forest sarsa --out table.csv/a.npz", "Cannot write"),
        ("train forest sarsa --out a.npz --resume", "Cannot read a.npz"),
        ("compare forest", "Missing option '--methods'"),
        ("compare forest -m sarsa,sarsa", "listed twice"),
        ("compare forest -m sarsa -s epsilon=1", "needs the method's name"),
        ("compare forest -m sarsa --seeds many", "seeds must be a whole number"),
        ("compare forest -m sarsa --out table.csv", "is a file"),
        ("compare forest -m backward_induction", "--horizon"),
        ("list forests", "Did you mean 'forest'"),
    ],
)
def test_bad_input_is_one_message_and_status_2(bellmark, command, message):
    assert bellmark(command, status=2) == ""
    assert message in bellmark.err
    assert bellmark.err.count("Error:") == 1
    assert [path.name for path in Path().iterdir()] == ["table.csv"]
    assert Path("table.csv").read_text("utf-8") == TABLE


def test_list_describes_every_world_and_method(bellmark):
    listed, text = bellmark("list --json"), bellmark("list --discount 0.9")
    assert listed["worlds"].keys() == WORLDS.keys()
    assert listed["worlds"]["gambler"]["parameters"]["win"] == 0.4
    for name, entry in (listed["worlds"] | listed["methods"]).items():
        assert entry["description"]
        assert f"  {name} " in text
    assert "planning_steps" in bellmark("list dyna_q --json")["settings"]


def test_a_grid_of_a_continuous_problem_gives_its_coordinates(bellmark):
    found = bellmark("solve MountainCar-v0 -s bins=3 --out car.csv --json")
    assert found["coordinates"]["velocity"][:3] == pytest.approx([-0.07, 0, 0.07])
    assert Path("car.csv").read_text("utf-8").startswith("state,action,value,position,velocity")
    assert "position  velocity" in bellmark("solve MountainCar-v0 -s bins=3")
    bellmark("evaluate MountainCar-v0 car.csv", status=2)
    assert "give `solve` as the policy" in bellmark.err


def test_a_stable_baselines3_file_is_refused_by_name(bellmark):
    bellmark("evaluate CartPole-v1 ppo.zip", status=2)
    assert "Stable-Baselines3" in bellmark.err


def test_a_map_takes_a_legend_that_it_needs(bellmark):
    Path("maze.txt").write_text("SXG\n...\n", "utf-8")
    legend = "legend={'X': {'wall': True}}"
    found = bellmark("solve maze.txt --discount 0.5 --json -p step_reward=0 -p", legend)
    assert found["start_value"] == pytest.approx(0.5**3)
    bellmark("solve table.csv --discount 0.5 -p", legend, status=2)
    assert "no parameter 'legend'" in bellmark.err


def test_training_says_that_it_will_replace_an_agent_and_ctrl_c_keeps_it(bellmark, monkeypatch):
    line = "train forest q_learning --steps 100 --out agent.npz"
    bellmark(line)
    assert "replaced" not in bellmark.err
    first = Path("agent.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(QLearning, "_train", lambda *_: signal.raise_signal(signal.SIGINT))
        bellmark(line, status=130)
    assert "will be replaced at step 100" in bellmark.err
    assert Path("agent.npz").read_bytes() == first
    assert Path("agent-2.npz").exists()
    bellmark(line, "--seed", 1)
    assert Path("agent.npz").read_bytes() != first


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", '"a" ', "'='"])
def test_a_key_of_very_many_parts_is_refused(bellmark, form, part):
    Path("deep.toml").write_text(form.format(".".join([part] * 30_000)), "utf-8")
    bellmark("run deep.toml", status=2)
    assert "over 16 parts" in bellmark.err


def test_dots_in_text_and_comments_are_no_key(bellmark):
    dots = "a." * 40
    lines = [f"# {dots}", "problem = 'forest'", f'methods = ["{dots}=solve"]', "seeds = 1"]
    Path("dots.toml").write_text("\n".join(lines), "utf-8")
    assert dots in bellmark("run dots.toml")


def test_control_characters_never_reach_the_terminal(bellmark):
    Path("t\x1b.csv").write_text(TABLE.replace("go", "g\x1b[2Jo"), "utf-8")
    printed = bellmark("solve t\x1b.csv --discount 0.5")
    assert r"g\x1b[2Jo" in printed
    bellmark("solve t\x1b.csv", status=2)
    assert "\x1b" not in printed + bellmark.err


def test_solve_explains_an_infinite_cost(bellmark):
    Path("costs.csv").write_text("state,action,next_state,probability,cost\nA,run,A,1,5\n", "utf-8")
    assert "--method average_reward" in bellmark("solve costs.csv --discount 1")
    assert "--method average_reward" not in bellmark("solve costs.csv --discount 0.9")
