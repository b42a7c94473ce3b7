"""`bbo bench` with labels, suites and dimensions, and the extension of a benchmark directory."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from scripted import run_cli

from bbo_env.errors import RunInterruptedError
from bbo_env.protocols import folder
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime import jobs

pytestmark = pytest.mark.usefixtures("working_directory")

FIRST_COMMAND = ["bench", "-prandom", "-pcentre", "-fquadratic", "-n3", "--budget=4", "--dim=2"]
SECOND_COMMAND = ["bench", "-pcoordinate", "-prandom", "-fquadratic", "-fbbob:1-2", "-n2"]
POLICY_SOURCE = """
class Fixed:
    def __init__(self, fraction=0.5):
        self.fraction = fraction
    def reset(self, task, seed):
        self.task = task
    def act(self, observation):
        assert not self.task.description
        return self.task.lower + self.fraction * (self.task.upper - self.task.lower)
"""


def open_store(name="run"):
    return RunFolder(Path(name))


def count_episodes(name="run"):
    return Counter((episode.arm, episode.problem) for episode in open_store(name).episodes)


def read_episode_bytes(name="run"):
    return open_store(name).episodes.path.read_bytes()


def edit_episode(index, **changes):
    """Change the stored episode at `index`, with a valid checksum."""
    journal = open_store().episodes
    episodes = list(journal)
    episodes[index] = episodes[index].model_copy(update=changes)
    journal.path.unlink()
    journal.append(episodes)


def interrupt_after(monkeypatch, episode_count):
    """Make every episode after the first `episode_count` raise `RunInterruptedError`."""
    run_episode, remaining = jobs.run_episode, iter(range(episode_count))

    def run_or_interrupt(*arguments):
        if next(remaining, None) is None:
            raise RunInterruptedError("Interrupted by the test.")
        return run_episode(*arguments)

    monkeypatch.setattr(jobs, "run_episode", run_or_interrupt)


def test_extension_runs_only_missing_episodes(monkeypatch):
    run_cli(*FIRST_COMMAND, "-orun")
    first_bytes = read_episode_bytes()
    interrupt_after(monkeypatch, 10)
    run_cli(*SECOND_COMMAND, "-orun")
    run_cli(*FIRST_COMMAND, "-orun")
    assert read_episode_bytes().startswith(first_bytes)
    assert count_episodes() == {("random", "quadratic"): 3, ("centre", "quadratic"): 3} | {
        (arm, problem): 2
        for arm in ("coordinate", "random")
        for problem in ("quadratic", "bbob:1", "bbob:2")
        if (arm, problem) != ("random", "quadratic")
    }
    plan = open_store().manifest.design.plan
    assert {comparison.against for comparison in plan.comparisons} == {"random"}
    assert [arm.instances for arm in plan.arms] == [None, None, 2]
    assert "16 episodes, 16 of them" in run_cli("verify", "run").stdout


def test_extended_directory_has_episodes_of_single_command():
    run_cli(*FIRST_COMMAND, "-orun")
    run_cli("bench", "-pcoordinate", "-orun")
    run_cli("bench", "-n4", "-j2", "-orun")
    run_cli(*FIRST_COMMAND, "-pcoordinate", "-n4", "-oexpected")
    assert sorted(read_episode_bytes().splitlines()) == sorted(read_episode_bytes("expected").splitlines())
    assert open_store().manifest.design == open_store("expected").manifest.design


@pytest.mark.parametrize("episode_count", [0, 1, 5])
def test_interrupted_extension_resumes_to_identical_results(monkeypatch, episode_count):
    run_cli(*FIRST_COMMAND, "-orun")
    shutil.copytree("run", "expected")
    run_cli(*SECOND_COMMAND, "-oexpected")
    with monkeypatch.context() as patch:
        interrupt_after(patch, episode_count)
        run_cli(*SECOND_COMMAND, "-orun", exit_code=3)
    run_cli("verify", "run")
    run_cli(*SECOND_COMMAND, "-orun")
    assert read_episode_bytes() == read_episode_bytes("expected")
    assert open_store().manifest.design == open_store("expected").manifest.design
    run_cli("verify", "run")


def test_interruption_between_ledger_and_manifest_is_recoverable(monkeypatch):
    def interrupt(*_):
        raise RunInterruptedError("Interrupted by the test.")

    run_cli(*FIRST_COMMAND, "-orun")
    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_atomically", interrupt)
        run_cli(*SECOND_COMMAND, "-orun", exit_code=3)
    run_cli("verify", "run")
    run_cli(*SECOND_COMMAND, "-orun")
    assert "16 episodes" in run_cli("verify", "run").stdout


def test_failed_extension_does_not_block_directory():
    Path("broken.py").write_text("def make(seed):\n    return (lambda x: 1 / 0), [(0, 1)]\n")
    run_cli(*FIRST_COMMAND, "-orun")
    expected_design = open_store().manifest.design
    run_cli("bench", "-fbroken.py:make", "-orun", exit_code=2)
    run_cli(*FIRST_COMMAND, "-orun")
    assert open_store().manifest.design == expected_design
    run_cli("verify", "run")


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--seed=1", "differs in seed"),
        ("--budget=6", "differs in budget"),
        ("--batch-size=2", "differs in batch_size"),
        ("-pcentre=random", "the label 'centre' means 'centre', not 'random'"),
        ("-prandom[count=1]", "takes no options"),
    ],
)
def test_conflicting_extension_is_refused(option, expected_message):
    run_cli(*FIRST_COMMAND, "-orun")
    expected_contents = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert expected_message in run_cli("bench", "-pcoordinate", option, "-orun", exit_code=2).stderr
    assert {path: path.read_bytes() for path in expected_contents} == expected_contents


def test_extension_is_refused_after_source_edit():
    Path("policy.py").write_text(POLICY_SOURCE)
    run_cli(*FIRST_COMMAND, "-plow=policy.py:Fixed[fraction=0]", "-orun")
    assert next(episode for episode in open_store().episodes if episode.arm == "low").xs[0] == [-5, -5]
    Path("policy.py").write_text(POLICY_SOURCE + "# edited\n")
    assert "policy.py:Fixed has changed" in run_cli(*SECOND_COMMAND, "-orun", exit_code=2).stderr


@pytest.mark.parametrize("interrupts_extension", [False, True])
def test_extension_does_not_conceal_edit(monkeypatch, interrupts_extension):
    run_cli(*FIRST_COMMAND, "-orun")
    if interrupts_extension:
        with monkeypatch.context() as patch:
            interrupt_after(patch, 3)
            run_cli(*SECOND_COMMAND, "-orun", exit_code=3)
    edit_episode(0, stopped_early=True)
    assert "episodes.jsonl was changed" in run_cli(*SECOND_COMMAND, "-orun", exit_code=2).stderr
    assert "episodes.jsonl was changed" in run_cli("verify", "run", exit_code=1).stderr


def test_verify_detects_duplicate_episode_in_extended_directory():
    run_cli(*FIRST_COMMAND, "-orun")
    run_cli(*SECOND_COMMAND, "-orun")
    edit_episode(-1, **dict(next(iter(open_store().episodes))))
    assert "not the episode that the plan has there" in run_cli("verify", "run", exit_code=1).stderr


def test_dimensions_apply_to_free_problems_and_match_stored_specs():
    run_cli("bench", "-prandom", "-fbbob:1", "-fproduction:reactor", "-n1", "--dim=2", "--dim=3", "-orun")
    run_cli("bench", "-pcentre", "-fbbob:1", "--dim=3", "-orun")
    run_cli("bench", "-prandom", "-fbbob:1", "-fproduction:reactor", "--dim=5", "-orun")
    assert open_store().manifest.design.plan.problems == (
        "bbob:1@2",
        "bbob:1@3",
        "production:reactor",
        "bbob:1@5",
    )
    episodes = [episode for episode in open_store().episodes if episode.problem.startswith("bbob")]
    assert [(episode.arm, len(episode.xs[0])) for episode in episodes] == [
        ("random", 2),
        ("random", 3),
        ("centre", 3),
        ("random", 5),
    ]


def test_verify_evaluates_true_values_again():
    run_cli("bench", "-prandom", "-fproduction:reactor", "-fmultiobjective:truss", "-n1", "-orun")
    assert "2 episodes, 2 of them" in run_cli("verify", "run").stdout
    episode = next(iter(open_store().episodes))
    description = open_store().manifest.objectives["production:reactor"]
    assert (description.budget, len(description.factor_names)) == (len(episode.xs), len(episode.xs[0]))
    edit_episode(0, true_ys=[0.0, *episode.true_ys[1:]])
    assert "does not match the objective" in run_cli("verify", "run", exit_code=1).stderr


def test_cpu_times_are_not_hashed():
    run_cli(*FIRST_COMMAND, "--batch-size=2", "-orun")
    episodes = list(open_store().episodes)
    assert {episode.batch_size for episode in episodes} == {2}
    assert set(open_store().read_cpu_times()) == {
        (item.arm, item.problem, item.instance) for item in episodes
    }
    open_store().times.path.unlink()
    run_cli("verify", "run")


def test_policy_does_not_see_description_of_instance():
    Path("policy.py").write_text(POLICY_SOURCE)
    Path("family.py").write_text(
        "def make(seed):\n    return dict(fn=sum, bounds=[(0, 1)], baseline=[1], description='A name.')\n"
    )
    run_cli("bench", "-ppolicy.py:Fixed", "-ffamily.py:make", "-n1", "-orun")
    assert [episode.error for episode in open_store().episodes] == [None]
