"""Interruptions, outages, caps and scheduling: none of them may change or lose a result."""

import json
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kill_resume import kill_and_resume, wait_until
from loopback import MODELS, Loopback
from scripted import SMALL_STUDY, make_scripted_model, read_json_lines, run_cli, write_study

from bbo_env.cli import main
from bbo_env.policies import run_episode
from bbo_env.policies.sandbox.program import Program
from bbo_env.problems import make_problem
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import Ablation
from bbo_env.protocols.store.storage import Journal

FORMAT_1_DIRECTORY = Path(__file__).parent / "fixtures" / "format-1"
BENCH_COMMAND = ["bench", "-prandom", "-pcoordinate", "-pcma", "-fquadratic", "-fbbob:15", "-n6"]
# BBO_ENDURANCE=1 turns these short tests into long ones.
IS_ENDURANCE_RUN = bool(os.environ.get("BBO_ENDURANCE"))
pytestmark = [pytest.mark.usefixtures("working_directory")]
if IS_ENDURANCE_RUN:
    pytestmark.append(pytest.mark.timeout(7200))
PRICE_TABLE = '[prices."openai:loop-1"]\ninput = 1000\noutput = 1000\n'
fuzz_settings = settings(
    derandomize=True,
    max_examples=500 if IS_ENDURANCE_RUN else 20,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def has_same_files(first_directory, second_directory, names=("episodes.jsonl",)):
    return all(
        Path(first_directory, name).read_bytes() == Path(second_directory, name).read_bytes()
        for name in names
    )


@pytest.mark.parametrize(
    ("signum", "kill_count"), [(signal.SIGKILL, 200 if IS_ENDURANCE_RUN else 4), (signal.SIGINT, 1)]
)
def test_killed_run_resumes_to_identical_results(working_directory, signum, kill_count):
    assert kill_and_resume(working_directory, kill_count, signum=signum).total() == kill_count


@pytest.mark.parametrize("spec", MODELS)
def test_transport_faults_do_not_change_results(spec):
    transport = "[transport]\ntimeout = 1\nattempts = 20\n"
    study = (
        SMALL_STUDY.replace("instances = 3", "instances = 30")
        if IS_ENDURANCE_RUN
        else SMALL_STUDY.replace(', "bbob:15"', "")
    )
    write_study(study + transport, spec)
    for name, rate in [("clean", 0), ("faulty", 0.3)]:
        with Loopback(make_scripted_model(), fault_rate=rate) as server:
            run_cli("run", "study.toml", "--out", name)
    assert {call.fault for call in server.calls} == {None, 429, 500, "hang", "drop"}
    assert has_same_files("clean", "faulty", ["seal.json", "episodes.jsonl"])


@pytest.mark.parametrize("http_status", [401, 503])
def test_outage_interrupts_run_without_storing_results(http_status):
    write_study(SMALL_STUDY + "[transport]\nattempts = 1\n")
    with Loopback(make_scripted_model(), scripted_faults=[None] * 30 + [http_status] * 100):
        run_cli("run", "study.toml", "--out", "run", exit_code=3)
    with Loopback(make_scripted_model()):
        run_cli("run", "study.toml", "--out", "run")
        run_cli("run", "study.toml", "--out", "clean")
    assert has_same_files("clean", "run")


def test_model_version_change_interrupts_run():
    with Loopback(make_scripted_model(), version="a"):
        run_cli("practice", write_study(), "--out", "run")
    with Loopback(make_scripted_model(), version="b"):
        assert "version b, not a" in run_cli("run", "study.toml", "--out", "run", exit_code=3).stderr
    assert not Path("run/distillation.json").exists()


def test_call_cap_counts_in_flight_calls_and_persists_across_resumes():
    with Loopback(make_scripted_model(), delay=0.01) as server:
        for _ in range(2):
            result = run_cli("run", write_study(), "-o", "run", "--max-calls", 70, exit_code=3)
            assert "--max-calls" in result.stderr
            assert len(server.preflight_calls + server.calls) == 70
        run_cli("evaluate", "run", exit_code=3)
        episodes_path = Path("run/episodes.jsonl")
        assert len(read_json_lines(episodes_path) if episodes_path.exists() else []) % 4 == 0
        run_cli("evaluate", "run", "--max-calls", 76)
    assert len(server.calls) == 75
    run_cli("verify", "run")


def test_default_dollar_cap_is_not_exceeded():
    with Loopback(make_scripted_model()):
        for _ in range(2):
            result = run_cli("run", write_study(SMALL_STUDY + PRICE_TABLE), "-o", "run", exit_code=3)
            assert "--max-dollars" in result.stderr
    assert 1 < sum(call["dollars"] for call in read_json_lines("run/calls.jsonl")) <= 25


def test_dollar_cap_requires_known_price():
    with Loopback(make_scripted_model()) as server:
        assert "unknown" in run_cli("run", write_study(), "--max-dollars", 5, exit_code=2).stderr
    assert not server.calls


def test_conflicting_output_directory_is_not_modified():
    run_cli("bench", "-p", "random", "-n", 2, "-o", "run")
    original_contents = {path: path.read_bytes() for path in Path("run").iterdir()}
    result = run_cli("bench", "-p", "random", "--seed", 3, "-o", "run", exit_code=2)
    assert "differs in seed" in result.stderr
    with RunFolder(Path("run")).acquire_lock():
        assert "Another command" in run_cli("evaluate", "run", exit_code=2).stderr
    assert original_contents == {path: path.read_bytes() for path in original_contents}
    Path("report.html").write_text("mine")
    assert "report.html" in run_cli("bench", "-p", "random", "-o", ".", exit_code=2).stderr


def test_edited_policy_does_not_reuse_stored_results():
    for bound_name in ("lower", "upper"):
        Path("p.py").write_text(f"def optimize(f, dim, budget, lower, upper):\n    f({bound_name})\n")
        run_cli("bench", "-p", "program:p.py", "-n", 1)
        result = run_cli(
            "bench", "-p", "program:p.py", "-n", 1, "-o", "run", exit_code=0 if bound_name == "lower" else 2
        )
    assert "has changed" in result.stderr
    assert len(list(Path("runs").iterdir())) == 2


def test_run_resumes_after_full_disk_and_partial_write(monkeypatch):
    run_cli(*BENCH_COMMAND, "-o", "clean")
    append = Journal.append

    def append_until_disk_full(journal, records):
        append(journal, records)
        if journal.path.stat().st_size > 30_000:
            journal.path.write_bytes(journal.path.read_bytes()[:-100])
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", append_until_disk_full)
        assert "No space" in run_cli(*BENCH_COMMAND, "-o", "run", exit_code=3).stderr
    run_cli("verify", "run")
    run_cli(*BENCH_COMMAND, "-o", "run")
    assert has_same_files("clean", "run")


def test_job_count_does_not_affect_results_or_global_rng():
    state = np.random.get_state()[1].tolist()
    for job_count in (1, 2):
        run_cli(*BENCH_COMMAND, "-o", job_count, "--jobs", job_count)
    assert has_same_files("1", "2")
    assert np.random.get_state()[1].tolist() == state


def test_killed_dask_worker_does_not_change_results():
    distributed = pytest.importorskip("distributed")
    psutil = pytest.importorskip("psutil")
    command = ["bench", "-p", "random", "-p", "coordinate", "-n", 120]
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster:
        worker_process, episode_counts_at_kill = psutil.Process(cluster.workers[0].pid), []

        def kill_worker():
            wait_until(Path("dask/episodes.jsonl").resolve().exists)
            worker_process.kill()
            episode_counts_at_kill.append(Path("dask/episodes.jsonl").read_bytes().count(b"\n"))

        kill_thread = threading.Thread(target=kill_worker)
        kill_thread.start()
        run_cli(*command, "-o", "dask", "--cluster", cluster.scheduler_address)
        kill_thread.join()
    run_cli(*command, "-o", "local")
    assert episode_counts_at_kill[0] < 240
    assert has_same_files("dask", "local")


def test_policy_error_is_reported_and_paired_episodes_are_kept():
    Path("flaky_policy.py").write_text(
        "class Flaky:\n"
        "    def reset(self, task, seed): self.task, self.seed = task, seed\n"
        "    def act(self, observation): return self.task.lower * (1 // (self.seed % 2))\n"
    )
    result = run_cli("bench", "-p", "random", "-p", "flaky_policy.py:Flaky", "-n", 6, "-o", "run")
    episodes = read_json_lines("run/episodes.jsonl")
    assert len(episodes) == 12
    assert 0 < sum("ZeroDivisionError" in episode.get("error", "") for episode in episodes) < 6
    assert "fail" in result.stdout


def test_evaluator_exception_is_reported_as_input_error():
    Path("broken.py").write_text("def make(seed):\n    return lambda x: 1 // 0, [(0, 1)]\n")
    assert "ZeroDivisionError" in run_cli("bench", "-p", "random", "-f", "broken.py:make", exit_code=2).stderr


def test_format_1_run_can_be_verified_reported_and_resumed():
    run_store = RunFolder(shutil.copytree(FORMAT_1_DIRECTORY, Path("old")))
    assert "24 episodes, 24 of them" in run_cli("verify", "old").stdout
    journals = (run_store.rounds, run_store.calls, run_store.ledger)
    assert [len(list(journal)) for journal in journals] == [2, 75, 2]
    assert "harness" in run_cli("report", "old").stdout
    run_cli("evaluate", "old")
    run_cli("verify", "old", "--expect", run_store.read_seal().sha256)


def test_older_study_directory_is_reused_without_model_calls():
    old_directory = shutil.copytree(FORMAT_1_DIRECTORY, Path("runs/study-00000000"))
    shutil.copy(old_directory / "study.toml", ".")
    with Loopback(make_scripted_model()) as server:
        run_cli("run", "study.toml")
    assert list(Path("runs").iterdir()) == [old_directory]
    assert not server.calls


def test_verify_and_report_do_not_execute_user_code():
    Path("side_effect.py").write_text(
        "import pathlib\nfrom bbo_env.policies.controls import Centre\npathlib.Path('executed').touch()\n"
    )
    run_cli("bench", "-p", "side_effect.py:Centre", "-n", 2, "-o", "run")
    copied_directory = shutil.copytree(".", "../copy" + Path.cwd().name)
    Path(copied_directory, "executed").unlink()
    for command in ("verify", "report"):
        run_cli(command, Path(copied_directory, "run"))
    assert not Path(copied_directory, "executed").exists()


def test_oversized_input_is_rejected():
    Path("big.toml").write_text("#" * 2_000_000)
    assert "limit" in run_cli("run", "big.toml", exit_code=2).stderr
    assert "instances" in run_cli("bench", "-n", 10**9, exit_code=2).stderr
    assert "finite" in run_cli("bench", "--max-dollars", "nan", exit_code=2).stderr


def test_workbook_with_excessive_dimensions_is_rejected():
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["a", "y"])
    workbook.active["Z1000000"] = "stray"
    workbook.save("far.xlsx")
    assert "row 1,000,000 and column Z" in run_cli("init", "--table", "far.xlsx", exit_code=2).stderr


def test_fifos_and_symlinks_cause_no_blocking_or_data_loss():
    os.mkfifo("pipe")
    Path("spec.toml").write_text('table = "pipe"\nminimize = "y"\nfactors = ["a"]')
    assert "regular file" in run_cli("verify", "pipe", exit_code=1).stderr
    for spec in ("pipe", "spec.toml"):
        assert "regular file" in run_cli("bench", "-f", f"table:{spec}", exit_code=2).stderr
    user_file = Path("mine.txt").resolve()
    user_file.write_text("no line break")
    episodes = shutil.copytree(FORMAT_1_DIRECTORY, Path("run")) / "episodes.jsonl"
    Path(f"run/.report.html.{os.getpid()}.part").symlink_to(user_file)
    run_cli("report", "run")
    for create_special_file in (os.mkfifo, lambda path: path.symlink_to(user_file)):
        episodes.unlink()
        create_special_file(episodes)
        assert "regular file" in run_cli("evaluate", "run", exit_code=2).stderr
        assert "episodes.jsonl" in run_cli("verify", "run", exit_code=1).stderr
    assert user_file.read_text() == "no line break"


def test_overflowing_stored_values_are_reported_or_rejected():
    def rewrite_records(journal, **values):
        records = [record.model_copy(update=values) for record in journal]
        journal.path.unlink()
        journal.append(records)

    run_store = RunFolder(shutil.copytree(FORMAT_1_DIRECTORY, Path("run")))
    rewrite_records(run_store.calls, dollars=1e308)
    assert "Infinity" not in run_cli("report", "run", "--json").stdout
    rewrite_records(run_store.episodes, counters={"random_steps": 10**400})
    assert "line 1" in run_cli("report", "run", exit_code=2).stderr


json_values = st.sampled_from(
    [None, True, -1, 0, 10**30, 1.5, "", "x", "bbob:99", [], [1], ["x"], {}, {"x": 1}]
)


def iter_json_slots(data):
    """Yield the container and key of every value in nested JSON `data`."""
    if not isinstance(data, dict | list):
        return
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        yield from iter_json_slots(data[key])


@fuzz_settings
@given(
    st.sampled_from(sorted(path.name for path in FORMAT_1_DIRECTORY.glob("*.json*"))),
    st.randoms(),
    json_values,
)
def test_corrupt_run_directory_causes_no_unhandled_exception(name, rng, value):
    shutil.copytree(FORMAT_1_DIRECTORY, "damaged", dirs_exist_ok=True)
    path = Path("damaged", name)
    if name.endswith(".json") and rng.random() < 0.8:
        data = json.loads(path.read_text())
        container, key = rng.choice(list(iter_json_slots(data)))
        container[key] = value
        path.write_text(json.dumps(data))
    else:
        path.write_bytes(
            path.read_bytes()[: rng.randrange(path.stat().st_size)] + rng.choice([b"", b"\xff\n"])
        )
    for command in (["verify"], ["report", "--json"]):
        assert CliRunner().invoke(main, [*command, "damaged"], catch_exceptions=False).exit_code in (0, 1, 2)


@fuzz_settings
@given(st.integers(0, len(SMALL_STUDY.split("\n")) - 1), json_values)
def test_fuzzed_study_causes_no_unhandled_exception(line_index, value):
    study_lines = SMALL_STUDY.split("\n")
    study_lines[line_index] = (
        f"{study_lines[line_index].strip('[]').partition(' ')[0] or 'seed'} = {json.dumps(value)}"
    )
    arguments = ["run", write_study("\n".join(study_lines)), "--dry-run"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code in (0, 2)


STATEMENTS = [
    "f(x)", "x = [v / 2 for v in x]", "x.append(x)", "x = history()", "x = f(x)",
    "x[0] = f(x) * 1e308", "x *= 3", "x = str(x)", "f(*x)", "x = {0: x}",
    "return f", "raise ValueError(x)", "import os", "x = sorted([x], key=f)", "x = [10**400] * dim",
    "x = [True] * dim", "f = history", "raise SystemExit", "yield x", "x = (",
    "x = None",
]  # fmt: skip


@fuzz_settings
@given(st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=6))
def test_fuzzed_program_causes_no_unhandled_exception(statements):
    body = "".join(f"    {statement}\n" for statement in ["x = list(lower)", *statements])
    program = Program(f"def optimize(f, dim, budget, lower, upper):\n{body}")
    episode = run_episode(make_problem("quadratic", 2, 3), program, 0)
    assert len(episode.ys) <= sum("f(" in statement or "=f" in statement for statement in statements)
    if statements[0] in ("f(x)", "x = f(x)") and not {"yield x", "x = ("} & set(statements):
        assert episode.xs[0] == [-5, -5]
    if not episode.ys:  # the error refers to the program, never to a file of this package
        assert re.match(r"[A-Z]\w+(Error|Exit): |The program returned|A point ", episode.error)
        assert ".py" not in episode.error
    assert np.abs(episode.xs).max(initial=0) <= 5


def test_failed_journal_append_leaves_no_partial_line():
    resource = pytest.importorskip("resource")
    journal, record = Journal(Path("texts.jsonl"), Ablation), Ablation(name="a", text="x" * 50)
    journal.append([record])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (journal.path.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            journal.append([record])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    journal.append([record])
    assert list(journal) == [record, record]
