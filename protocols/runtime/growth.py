"""Adding policies, problems, dimensions and instances to the benchmark in a run directory."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bbo_env.errors import InputError
from bbo_env.policies.registry import parse_policy_spec
from bbo_env.problems import has_free_dimension, is_built_in, split_dimension
from bbo_env.protocols.design.plan import Arm, Plan
from bbo_env.protocols.design.planning import list_reference_comparisons
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime.sources.loading import record_accesses

# The number of instances, by arm name and problem spec.
type InstanceCounts = Counter[tuple[str, str]]

_FIXED_OPTIONS = {"seed": "--seed", "budget": "--budget", "batch_size": "--batch-size"}


def read_benchmark_plan(run_directory: Path | None) -> Plan | None:
    """Return the plan of the benchmark in `run_directory`, or None if it contains no benchmark."""
    if run_directory is None or not (run_store := RunFolder(run_directory)).manifest_file.path.is_file():
        return None
    design = run_store.manifest.design
    return None if design.study else design.plan


def expand_dimensions(specs: Sequence[str], dims: Sequence[int]) -> list[str]:
    """Return a `SPEC@DIM` for each of `dims` and each single problem in `specs` whose dimension is free.

    A spec that has a fixed dimension or an `@DIM` suffix is unchanged, and so is every spec if `dims` has one
    element. Of several specs for the same problem and dimension, the first is kept.
    """
    if len(set(dims)) > 1:
        specs = [_apply_dimension(spec, dim) for spec in specs for dim in dims]
    unique_specs: dict[tuple[str, int], str] = {}
    for spec in specs:
        unique_specs.setdefault(_identify_problem(spec, dims[0]), spec)
    return list(unique_specs.values())


def extend_plan(run_store: RunFolder, requested: Plan) -> Plan:
    """Return the plan that covers the benchmark in `run_store` and the episodes of `requested`.

    An interrupted benchmark contributes only its stored episodes, so that a policy that is too slow, or a
    problem that raises, does not block later commands.

    Raises:
        InputError: `requested` differs in an option that affects every episode, or redefines a label.
    """
    stored = run_store.manifest.design.plan
    if requested == stored:
        return stored
    _check_plan_compatibility(stored, requested, run_store.path)
    stored_specs = {_identify_problem(spec, stored.dim): spec for spec in stored.problems}
    specs = {}  # the name in the extended plan of each requested problem
    for spec in requested.problems:
        explicit_spec = spec if requested.dim == stored.dim else _apply_dimension(spec, requested.dim)
        specs[spec] = stored_specs.get(_identify_problem(explicit_spec, stored.dim), explicit_spec)
    if run_store.is_finished():
        counts = _count_instances(stored, {spec: spec for spec in stored.problems})
    else:
        counts = Counter((episode.arm, episode.problem) for episode in run_store.episodes)
    counts |= _count_instances(requested, specs)
    problems = list(dict.fromkeys([*stored.problems, *specs.values()]))
    arms = {arm.name: arm for arm in stored.arms}
    for arm in requested.arms:
        # The role differs if a sealed text now also runs in another dimension.
        if arms.setdefault(arm.name, arm).role != arm.role:
            arms[arm.name] = arm.model_copy(update={"role": "unsealed"})
    sized_arms = [_resize_arm(arm, problems, counts) for arm in arms.values()]
    sized_arms = [arm for arm in sized_arms if arm.problems]
    problems = [spec for spec in problems if any(counts[name, spec] for name in arms)]
    spares_test_rows = stored.spare_test_rows or requested.spare_test_rows
    changes = {
        "problems": problems,
        "instances": max(counts.values()),
        "arms": sized_arms,
        "comparisons": list_reference_comparisons(sized_arms),
        "spare_test_rows": spares_test_rows and not all(map(is_built_in, problems)),
    }
    return Plan.from_input(dict(stored) | changes, "options")


def has_user_problems(plan: Plan) -> bool:
    """Return whether a problem of `plan` is not built in, and so may be affected by `spare_test_rows`."""
    return not all(map(is_built_in, plan.problems))


def _apply_dimension(spec: str, dim: int) -> str:
    """Return `SPEC@DIM` if the dimension of `spec` is free and not yet given, and else `spec`."""
    if split_dimension(spec)[1] is not None:
        return spec
    with record_accesses(spec):  # resolving the spec may import the user's module for the first time
        return f"{spec}@{dim}" if has_free_dimension(spec) else spec


def _identify_problem(spec: str, default_dim: int) -> tuple[str, int]:
    name, dim = split_dimension(spec)
    return name, default_dim if dim is None else dim


def _count_instances(plan: Plan, specs: dict[str, str]) -> InstanceCounts:
    """Return the instance counts of `plan`, with its problems renamed by `specs`."""
    return Counter(
        {
            (arm.name, specs[spec]): plan.get_instance_count(arm, spec)
            for arm in plan.arms
            for spec in arm.problems
        }
    )


def _resize_arm(arm: Arm, problems: Sequence[str], counts: InstanceCounts) -> Arm:
    arm_counts = {spec: counts[arm.name, spec] for spec in problems if counts[arm.name, spec]}
    max_count = max(arm_counts.values(), default=None)
    return arm.model_copy(
        update={
            "problems": tuple(arm_counts),
            "instances": None if max_count == max(counts.values()) else max_count,
            "problem_instances": {spec: count for spec, count in arm_counts.items() if count != max_count},
        }
    )


def _check_plan_compatibility(stored: Plan, requested: Plan, run_directory: Path) -> None:
    for field_name, option in _FIXED_OPTIONS.items():
        stored_value, requested_value = getattr(stored, field_name), getattr(requested, field_name)
        if stored_value != requested_value:
            stored_text = "each problem's default" if stored_value is None else stored_value
            raise InputError(
                f"{run_directory} holds another run (it differs in {field_name}: {stored_text}, not "
                f"{requested_value}). Omit {option}, or choose another directory."
            )
    is_rows_relevant = has_user_problems(stored) and has_user_problems(requested)
    if is_rows_relevant and stored.spare_test_rows != requested.spare_test_rows:
        raise InputError(
            f"{run_directory} holds another run (it differs in --rows). Omit --rows, or choose another "
            "directory."
        )
    stored_arms = {arm.name: arm for arm in stored.arms}
    for arm in requested.arms:
        stored_arm = stored_arms.get(arm.name, arm)
        if _identify_policy(stored_arm) != _identify_policy(arm):
            raise InputError(
                f"In {run_directory}, the label {arm.name!r} means {_describe_policy(stored_arm)}, not "
                f"{_describe_policy(arm)}. Give the new policy another label: -p 'LABEL=SPEC'."
            )


def _identify_policy(arm: Arm) -> tuple[object, ...]:
    """Return a value that is equal for arms that differ only in the order or formatting of their options."""
    spec = parse_policy_spec(arm.policy or "")
    return spec.target, spec.parse_options(), arm.model


def _describe_policy(arm: Arm) -> str:
    return f"{arm.policy!r} with the model {arm.model.spec}" if arm.model else repr(arm.policy)
