"""The evaluate stage: every arm of the plan on the same instances, stored one complete instance at a time."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from operator import itemgetter

from bbo_env import __version__
from bbo_env.errors import InputError, ReplyPendingError, RunInterruptedError
from bbo_env.policies import Policy, make_policy
from bbo_env.policies.episode import Trajectory
from bbo_env.policies.llm.policy import ModelPolicy
from bbo_env.policies.sandbox.interpreter import load_packaged_program
from bbo_env.protocols.ablations import load_or_generate_ablations
from bbo_env.protocols.design.plan import Arm
from bbo_env.protocols.gate import require_gate_passed
from bbo_env.protocols.runtime.directory_checks import check_results_unmodified
from bbo_env.protocols.runtime.jobs import GeneratedCode, JobPolicy, ProblemHandle
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.runtime.schedule import prefetch_items, submit_job
from bbo_env.protocols.store.records import Episode, EpisodeTime, Seal
from bbo_env.protocols.verify import is_same_episode

_PREFETCH_COUNT_PER_THREAD = 16

type EpisodeKey = tuple[str, int, str]  # the problem spec, the instance number and the arm's name


def run_evaluation(run: Run) -> None:
    """Run the episodes of the plan that are not stored yet. A study must be sealed, and unchanged since."""
    run_store, plan = run.run_store, run.design.plan
    seal = _read_verified_seal(run) if run.design.study else None
    for journal in (run_store.ledger, run_store.episodes, run_store.times):
        journal.truncate_partial_line()
    stored_keys = [(episode.problem, episode.instance, episode.arm) for episode in run_store.episodes]
    if stored_keys and run_store.manifest.version != __version__:
        _check_episodes_reproduce(run, stored_keys, seal)
    stored_count, stored_key_set = len(stored_keys), set(stored_keys)
    if run_store.is_finished() and stored_count == plan.episode_count:
        # This is not a progress message, so `--quiet` does not hide it.
        finish_time = list(run_store.ledger)[-1].time
        print(f"Stored results from {run_store.path}, finished at {finish_time}.", file=sys.stderr)
        return
    if run_store.has_grown():
        check_results_unmodified(run_store)
    if stored_count:
        run.print_status(
            f"Resuming {run_store.path}: {stored_count:,} of {plan.episode_count:,} episodes are stored "
            "results."
        )
    if run_store.is_finished() or not any(run_store.ledger):
        run_store.append_ledger_entry("started", seal, run_store.hash_design())

    keys = ((problem, instance, arm.name) for problem, instance, arm in plan.iter_episode_keys())
    missing_keys = (key for key in keys if key not in stored_key_set)
    with closing(_run_episodes(run, missing_keys, seal)) as results:
        instance_episodes: list[Episode] = []
        for episode, is_last in run.track_progress(results, "evaluate", plan.episode_count, stored_count):
            run.record_outputs()
            instance_episodes.append(episode)
            if is_last:
                # Times are written first: after a kill, a duplicate is harmless, and none is missing.
                run_store.times.append([_extract_time(episode) for episode in instance_episodes])
                run_store.episodes.append(instance_episodes)
                instance_episodes.clear()
    run_store.append_ledger_entry("finished", seal, run_store.hash_result_files())


def _extract_time(episode: Episode) -> EpisodeTime:
    return EpisodeTime(
        arm=episode.arm,
        problem=episode.problem,
        instance=episode.instance,
        cpu_seconds=round(episode.cpu_seconds, 6),
    )


def _check_episodes_reproduce(run: Run, stored_keys: list[EpisodeKey], seal: Seal | None) -> None:
    """Rerun the episodes that another package version stored, and raise `InputError` if one differs.

    Model replies come from the call log, so nothing is billed.
    """
    run_store, plan = run.run_store, run.design.plan
    if not {(problem, instance, arm.name) for problem, instance, arm in plan.iter_episode_keys()}.issuperset(
        stored_keys
    ):
        raise InputError(f"{run_store.episodes.path} contains an episode that is not in the plan.")
    with closing(_run_episodes(run, stored_keys, seal)) as episodes:
        rerun_episodes = run.track_progress(episodes, "compare", len(stored_keys))
        for (rerun, _), stored in zip(rerun_episodes, run_store.episodes, strict=True):
            if not is_same_episode(rerun, stored):
                raise InputError(
                    f"{run_store.path} was begun by version {run_store.manifest.version}, and "
                    f"{stored.arm!r} gives other results in {__version__}. The two are never mixed. "
                    "`bbo report` still shows the old results; for new ones, name another directory with "
                    "--out."
                )


def _run_episodes(run: Run, keys: Iterable[EpisodeKey], seal: Seal | None) -> Generator[tuple[Episode, bool]]:
    """Yield the episode of each of `keys` in order, and whether it is the last of its instance.

    After the first `ReplyPendingError`, nothing more is yielded. The remaining model arms still run, so that
    all their requests are written, and the error is raised at the end.
    """
    plan = run.design.plan
    arms_by_name = {arm.name: arm for arm in plan.arms}
    texts = {"none": "", **run.design.texts}
    if seal:
        texts |= {"harness": seal.text} | load_or_generate_ablations(run, seal)
    provider_names = {arm.model.spec.partition(":")[0] for arm in plan.arms if arm.model}
    thread_count = run.operations.transport.concurrency * max(len(provider_names), 1)
    pending_error: ReplyPendingError | None = None

    def submit_episodes() -> Iterator[tuple[EpisodeKey, bool, Callable[[], Trajectory]]]:
        for (spec, instance), instance_keys in groupby(keys, key=itemgetter(0, 1)):
            problem = run.make_problem(spec, plan.split)
            arms = [arms_by_name[name] for *_, name in instance_keys]
            policies = [_get_arm_policy(arm, seal) for arm in arms if not (arm.model or pending_error)]
            policy_results = iter(run.submit_episodes(problem, instance, policies))
            for arm in arms:
                key, is_last = (spec, instance, arm.name), arm is arms[-1]
                if arm.model:
                    arguments = (run, arm, texts, problem, instance)
                    yield key, is_last, submit_job(thread_pool, _run_model_episode, *arguments)
                elif policies:
                    yield key, is_last, next(policy_results)

    thread_pool = ThreadPoolExecutor(thread_count)
    try:
        submissions = prefetch_items(submit_episodes(), _PREFETCH_COUNT_PER_THREAD * thread_count)
        for (spec, instance, arm_name), is_last, get_result in submissions:
            try:
                if not pending_error:
                    yield (
                        Episode(**vars(get_result()), arm=arm_name, problem=spec, instance=instance),
                        is_last,
                    )
                elif arms_by_name[arm_name].model:
                    get_result()
            except ReplyPendingError as error:
                pending_error = error
    except BaseException:
        run.call_log.halt_calls(RunInterruptedError("The evaluation has stopped."))
        raise
    finally:
        thread_pool.shutdown(cancel_futures=True)
    if pending_error:
        raise pending_error


def _get_arm_policy(arm: Arm, seal: Seal | None) -> JobPolicy:
    """Return the policy spec or the sealed program of an arm that uses no model."""
    if arm.policy:
        return arm.policy
    assert seal
    code = load_packaged_program("round_0") if arm.name == "round-0" else seal.champion
    return GeneratedCode(code, seal.experience)


def _run_model_episode(
    run: Run, arm: Arm, texts: dict[str, str], problem: ProblemHandle, instance: int
) -> Trajectory:
    assert arm.model
    provider = run.call_log.make_logged_provider(
        arm.model, "evaluate", arm=arm.name, problem=problem.name, instance=instance
    )
    policy: Policy = (
        make_policy(arm.policy, provider)
        if arm.policy
        else ModelPolicy(provider, texts[arm.text or "none"], run.design.templates)
    )
    return problem.run_episode(policy, instance)


def _read_verified_seal(run: Run) -> Seal:
    """Return the seal. Raises `InputError` if there is none, or if a file that it covers was modified."""
    run_store = run.run_store
    seal = run_store.read_seal()
    if seal is None:
        if run_store.gate.read():
            require_gate_passed(run)
        raise InputError(f"{run_store.path} is not sealed. Run `bbo seal` before `bbo evaluate`.")
    if modified_names := run_store.list_modified_since_seal(seal):
        raise InputError(f"{run_store.path} is not as it was sealed: {modified_names[0]} was changed.")
    return seal
