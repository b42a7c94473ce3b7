"""One run, or several benchmarks read as if they were one."""

from collections.abc import Iterator, Sequence, Sized
from itertools import chain, combinations

from bbo_env.errors import InputError
from bbo_env.io import compute_digest
from bbo_env.protocols.design.plan import Arm
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import Episode, Manifest, ModelCall
from bbo_env.protocols.store.storage import CorruptFileError

COUNTER_NAMES = ("random_steps", "unusable_answers")


class RunSet:
    """Read access to the episodes and calls of `run_stores`.

    Raises:
        InputError: There are several runs, and they are not benchmarks that can be compared.

    Attributes:
        manifest: The first run's manifest, with the arms, problems and comparisons of all runs.
        budgets: The evaluations per episode, by problem.
    """

    def __init__(self, run_stores: Sequence[RunFolder]) -> None:
        self.run_stores = list({run_store.path: run_store for run_store in run_stores}.values())
        if not self.run_stores:
            raise InputError("A report needs at least one run folder.")
        for first, second in combinations(self.run_stores, 2):
            _check_run_compatibility(first, second)
        manifests = [run_store.manifest for run_store in self.run_stores]
        self.budgets = {
            problem: _get_budget(run_store, problem)
            for run_store in self.run_stores
            for problem in run_store.manifest.design.plan.problems
        }
        self.manifest = _merge_manifests(manifests) if self.is_merged else manifests[0]

    @property
    def is_merged(self) -> bool:
        """Whether there are several runs."""
        return len(self.run_stores) > 1

    @property
    def name(self) -> str:
        """The names of the run directories."""
        return " + ".join(run_store.path.name for run_store in self.run_stores)

    def iter_episodes(self) -> Iterator[Episode]:
        """Yield the stored episodes. One that several runs hold is yielded once, and must be identical."""
        if not self.is_merged:
            yield from self._iter_validated_episodes(self.run_stores[0])
            return
        origins: dict[tuple[str, str, int], tuple[RunFolder, str]] = {}
        shapes: dict[tuple[str, str], tuple[RunFolder, int]] = {}
        for run_store in self.run_stores:
            for episode in self._iter_validated_episodes(run_store):
                sizes = (
                    {"dimension": len(episode.xs[0]), "batch size": episode.batch_size} if episode.xs else {}
                )
                for name, size in sizes.items():
                    origin, expected_size = shapes.setdefault((name, episode.problem), (run_store, size))
                    if size != expected_size and origin is not run_store:
                        setting = f"the {name} of {episode.problem}"
                        raise _make_conflict_error(origin, run_store, setting, expected_size, size)
                key = episode.arm, episode.problem, episode.instance
                digest = compute_digest(repr((episode.xs, episode.ys, episode.regret)))
                if key not in origins:
                    origins[key] = run_store, digest
                    yield episode
                elif origins[key][1] != digest:
                    raise InputError(
                        f"Cannot merge {origins[key][0].path} and {run_store.path}: they hold different "
                        f"results of {episode.arm} on instance {episode.instance} of {episode.problem}. "
                        "Give the arms different labels, with -p 'LABEL=SPEC'."
                    )

    def iter_calls(self) -> Iterator[ModelCall]:
        """Yield the model calls of every run."""
        return chain.from_iterable(run_store.calls for run_store in self.run_stores)

    def read_cpu_times(self) -> dict[tuple[str, str, int], float]:
        """Return CPU seconds by arm, problem and instance. The first run that has an episode's time wins."""
        return dict(chain.from_iterable(store.read_cpu_times().items() for store in self.run_stores[::-1]))

    def _iter_validated_episodes(self, run_store: RunFolder) -> Iterator[Episode]:
        """Raises `CorruptFileError` at an episode that is malformed or not in the run's plan."""
        plan = run_store.manifest.design.plan
        problems = set(plan.problems)
        planned_cells = {(problem, arm.name) for arm in plan.arms for problem in problems & set(arm.problems)}
        for line_number, episode in enumerate(run_store.episodes, 1):
            is_planned = (episode.problem, episode.arm) in planned_cells
            if not (is_planned and _is_well_formed(episode, self.budgets[episode.problem])):
                raise CorruptFileError(
                    f"{run_store.episodes.path}, line {line_number}, is not an episode of this run's plan."
                )
            yield episode


def _is_well_formed(episode: Episode, budget: int) -> bool:
    matrices: list[Sequence[Sized]] = [episode.xs, episode.slacks, episode.true_slacks, episode.goal_values]
    optional_columns: list[Sized] = [*matrices[1:], episode.true_ys, episode.best_curve]
    columns = [episode.xs, *filter(None, optional_columns)]
    return (
        all(len(rows) == len(episode.ys) for rows in columns)
        and all(len(set(map(len, rows))) <= 1 for rows in matrices)
        and len(episode.ys) <= budget
        and episode.scale > 0
        and all(0 <= episode.counters.get(name, 0) < 2**53 for name in COUNTER_NAMES)
    )


def _get_budget(run_store: RunFolder, problem: str) -> int:
    manifest = run_store.manifest
    objective = manifest.objectives.get(problem)
    budget = (objective.budget if objective else None) or manifest.design.plan.budget
    if budget is None or budget < 1:
        raise CorruptFileError(f"{run_store.manifest_file.path} is damaged: {problem} has no budget.")
    return budget


def _describe_settings(run_store: RunFolder) -> dict[str, object]:
    """Return the values that must be equal in any other run that has them, keyed by their description."""
    design = run_store.manifest.design
    plan = design.plan
    settings: dict[str, object] = {"the split": plan.split, "the seed": plan.seed}
    for problem in plan.problems:
        settings[f"the budget of {problem}"] = _get_budget(run_store, problem)
        if objective := run_store.manifest.objectives.get(problem):
            settings[f"the table partition of {problem}"] = objective.rows
    for arm in plan.arms:
        settings[f"the policy of the arm {arm.name}"] = arm.policy
        settings[f"the model of the arm {arm.name}"] = arm.model
    for spec, digests in design.sources.items():
        settings[f"the SHA-256 of the sources of {spec}"] = ", ".join(sorted(digests.values()))
    return settings | {f"the SHA-256 of {name}": digest for name, digest in design.inputs.items()}


def _check_run_compatibility(first: RunFolder, second: RunFolder) -> None:
    for run_store in (first, second):
        if run_store.manifest.design.study is not None:
            raise InputError(f"{run_store.path} is a study. Only benchmarks can be merged.")
    second_settings = _describe_settings(second)
    for name, value in _describe_settings(first).items():
        if (other_value := second_settings.get(name, value)) != value:
            raise _make_conflict_error(first, second, name, value, other_value)


def _make_conflict_error(
    first: RunFolder, second: RunFolder, setting: str, first_value: object, second_value: object
) -> InputError:
    return InputError(
        f"Cannot merge {first.path} and {second.path}: {setting} is {first_value} in the first and "
        f"{second_value} in the second."
    )


def _merge_manifests(manifests: list[Manifest]) -> Manifest:
    plans = [manifest.design.plan for manifest in manifests]
    arms: dict[str, Arm] = {}
    for plan in plans:
        for arm in plan.arms:
            counts = dict(arms[arm.name].problem_instances) if arm.name in arms else {}
            for problem in arm.problems:
                counts[problem] = max(counts.get(problem, 0), plan.get_instance_count(arm, problem))
            arms[arm.name] = arm.model_copy(update={"problems": tuple(counts), "problem_instances": counts})
    pairs = {frozenset([pair.arm, pair.against]): pair for plan in plans[::-1] for pair in plan.comparisons}
    merged_plan = plans[0].model_copy(
        update={
            "problems": tuple(dict.fromkeys(problem for plan in plans for problem in plan.problems)),
            "instances": max(plan.instances for plan in plans),
            "arms": tuple(arms.values()),
            "comparisons": tuple(pair.model_copy(update={"problems": ()}) for pair in pairs.values()),
            "shared_context": any(plan.shared_context for plan in plans),
        }
    )
    design = manifests[0].design.model_copy(
        update={
            "plan": merged_plan,
            "inputs": dict(chain.from_iterable(manifest.design.inputs.items() for manifest in manifests)),
            "texts": dict(chain.from_iterable(manifest.design.texts.items() for manifest in manifests)),
        }
    )
    update = {
        "design": design,
        "version": ", ".join(dict.fromkeys(manifest.version for manifest in manifests)),
        "objectives": dict(chain.from_iterable(manifest.objectives.items() for manifest in manifests)),
        "replay": next((manifest.replay for manifest in manifests if manifest.replay is not None), None),
    }
    return manifests[0].model_copy(update=update)
