"""Building a design from a study or from benchmark options, with all names validated before work starts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.paths import to_forward_slashes
from bbo_env.policies.llm.policy import read_strategy
from bbo_env.policies.llm.templates import load_packaged_templates
from bbo_env.policies.providers.base import ModelSettings
from bbo_env.policies.providers.registry import check_model
from bbo_env.policies.registry import parse_policy_spec, requires_model
from bbo_env.policies.seals import read_harness
from bbo_env.problems import is_built_in, split_dimension
from bbo_env.protocols.design.plan import Arm, Design, Plan, Role
from bbo_env.protocols.design.specialists import check_specialist_study
from bbo_env.protocols.design.study import ArmComparison, Study
from bbo_env.task import DEFAULT_BUDGET

PAPER_PROBLEMS = ("quadratic", "bbob:12", "bbob:15", "bbob:21")
ABLATIONS = ("code-only", "one-sentence", "first-half", "alternative")
_TEXT_ROLES: dict[str, Role] = {"none": "base", "harness": "harness", "hint": "unsealed"}
_TEXT_ROLES |= dict.fromkeys(ABLATIONS, "ablation")


def load_all_templates() -> dict[str, str]:
    """Return the prompt templates of the model policy and of the protocol, by name."""
    return load_packaged_templates() | load_packaged_templates("bbo_env.protocols")


def create_study_design(
    study: Study, templates: dict[str, str] | None = None, texts: dict[str, str] | None = None
) -> Design:
    """Expand `study` into its arms and comparisons.

    Args:
        templates: An earlier run's prompt templates, to repeat its requests. By default, the packaged ones.
        texts: An earlier run's unsealed texts. By default, they are read from their files.
    """
    settings = study.evaluate
    templates = templates or load_all_templates()
    practice_problems = study.practice.problems
    uses_paper_problems = not study.is_specialist and all(
        is_built_in(spec) and not spec.startswith(("production:", "coco:")) for spec in practice_problems
    )
    problems = settings.problems or (PAPER_PROBLEMS if uses_paper_problems else practice_problems)
    _check_names("problem in evaluate.model_problems", settings.model_problems, problems)
    arms, comparisons = [], []
    if study.is_specialist:
        check_specialist_study(study)
        baselines = [name for name in ("default", "round-0") if name in settings.policies]
        comparisons = [ArmComparison(arm="champion", against=name, family=name) for name in baselines]
    model_problems = settings.model_problems or problems
    for model, suffix in _expand_model_grid(study):
        for text in settings.texts:
            name = ("llm" if text == "none" else text) + suffix
            role = _get_text_role(text)
            arms.append(Arm(name=name, role=role, problems=model_problems, model=model, text=text))
            if text != "none" and "none" in settings.texts:
                comparisons.append(ArmComparison(arm=name, against="llm" + suffix, family=text))
    sealed_programs = ("champion", "round-0") if study.is_specialist else ("champion",)
    for spec in settings.policies:
        if requires_model(spec):
            raise InputError(
                f"evaluate.policies: {spec!r} needs a model. List its text under evaluate.texts."
            )
        parsed = parse_policy_spec(spec)
        if spec in sealed_programs:
            arms.append(Arm(name=spec, role="champion", problems=problems))
        elif parsed.label in (*sealed_programs, *_TEXT_ROLES, "llm"):
            raise InputError(f"evaluate.policies: the label {parsed.label!r} is reserved. Choose another.")
        else:
            name = parsed.label or spec
            arms.append(Arm(name=name, role="classical", problems=problems, policy=parsed.unlabelled))
    plan = Plan(
        split="test",
        seed=study.seed,
        dim=study.dim,
        budget=study.budget,
        batch_size=study.batch_size,
        problems=problems,
        instances=settings.instances,
        arms=tuple(arms),
        comparisons=settings.comparisons or tuple(comparisons),
        shared_context=settings.shared_context,
    )
    _check_plan(plan)
    if texts is None:
        texts = {
            name: read_strategy(name.removeprefix("text:"))
            for name in settings.texts
            if name.startswith("text:")
        }
        if "hint" in settings.texts:
            texts["hint"] = templates["hint"]
    return Design(plan=plan, study=study, templates=templates, texts=texts)


def create_benchmark_design(
    policies: Sequence[str],
    problems: Sequence[str],
    model: ModelSettings | None = None,
    *,
    instances: int,
    dim: int,
    seed: int,
    budget: int | None = None,
    batch_size: int | None = None,
    all_rows: bool = False,
) -> Design:
    """Compare every policy with the first, with Holm's correction over all arms and problems.

    Args:
        policies: Policy specs, optionally with labels and options. Duplicates are ignored.
        problems: Specs of single problems. Duplicates are ignored.
        model: The model for the policies that require one.
        instances: The number of instances of each problem.
        dim: The dimension of the problems that have neither a fixed one nor an `@DIM` suffix.
        seed: Selects the block of instances.
        budget: The evaluations in an episode, or None for each problem's own.
        batch_size: The evaluations in a step, or None for each problem's own.
        all_rows: Also use the test rows of tables.
    """
    problems = tuple(dict.fromkeys(map(to_forward_slashes, problems)))
    fields = {
        "split": "bench",
        "seed": seed,
        "dim": dim,
        "budget": budget,
        "batch_size": batch_size,
        "problems": problems,
        "instances": instances,
        "arms": (),
        "spare_test_rows": not all_rows and not all(map(is_built_in, problems)),
    }
    plan = Plan.from_input(fields, "options")
    arms: dict[str, Arm] = {}
    for spec in policies:
        arm = _create_benchmark_arm(spec, plan, model)
        if arms.setdefault(arm.name, arm) != arm:
            raise InputError(
                f"The label {arm.name!r} names two policies: {arms[arm.name].policy!r} and {arm.policy!r}."
            )
    changes = {"arms": tuple(arms.values()), "comparisons": list_reference_comparisons(list(arms.values()))}
    return Design(plan=plan.model_copy(update=changes), templates=load_packaged_templates())


def list_reference_comparisons(arms: Sequence[Arm]) -> tuple[ArmComparison, ...]:
    """Return a comparison with the first of `arms` for each later arm that shares a problem with it."""
    return tuple(
        ArmComparison(arm=arm.name, against=arms[0].name, family=arm.name)
        for arm in arms[1:]
        if set(arm.problems) & set(arms[0].problems)
    )


def _create_benchmark_arm(spec: str, plan: Plan, model: ModelSettings | None) -> Arm:
    parsed = parse_policy_spec(spec)
    if not parsed.target.startswith("exec:"):
        parsed = replace(parsed, target=to_forward_slashes(parsed.target))
    name, target = parsed.label or parsed.unlabelled, parsed.target
    if not requires_model(target):
        return Arm(name=name, role="classical", problems=plan.problems, policy=parsed.unlabelled)
    role: Role = "base" if target == "llm" else "unsealed"
    if target.startswith("harness:"):
        harness = read_harness(target.removeprefix("harness:"))
        harness.require_text()
        model = model or harness.default_model
        dims = {split_dimension(problem)[1] or plan.dim for problem in plan.problems}
        sizes = (dims, plan.budget or DEFAULT_BUDGET, plan.batch_size or 1)
        sealed_sizes = ({harness.dim}, harness.budget or DEFAULT_BUDGET, harness.batch_size or 1)
        if (model, sizes) == (harness.model, sealed_sizes):
            role = "harness"
    if model is None:
        raise InputError(f"The policy {target!r} needs a model: give --model, such as anthropic:ID.")
    check_model(model)
    return Arm(name=name, role=role, problems=plan.problems, policy=parsed.unlabelled, model=model)


def _expand_model_grid(study: Study) -> Iterator[tuple[ModelSettings, str]]:
    """Yield each combination of `executors`, `thinking` and `code_execution`, with its arm name suffix.

    The suffix is empty for the study's own model.
    """
    grid = study.evaluate
    if study.model is None:
        return
    _check_version_pinned(study.model)
    for executor in grid.executors or (study.model,):
        thinking_values = grid.thinking or [executor.thinking]
        code_execution_values = grid.code_execution or [executor.code_execution]
        for thinking, code_execution in product(thinking_values, code_execution_values):
            effort = executor.effort if thinking else None
            model = executor.model_copy(
                update={"thinking": thinking, "effort": effort, "code_execution": code_execution}
            )
            _check_version_pinned(model)
            suffix = "" if model.spec == study.model.spec else f"@{model.spec.partition(':')[2]}"
            if thinking and (len(grid.thinking) > 1 or not study.model.thinking):
                suffix += "+think"
            if effort and effort != study.model.effort:
                suffix += f"+{effort}"
            if code_execution and (len(grid.code_execution) > 1 or not study.model.code_execution):
                suffix += "+code"
            yield model, suffix


def _check_version_pinned(model: ModelSettings) -> None:
    check_model(model)
    if not model.spec.startswith("files:") and re.search(r"[-:@_]latest$", model.spec, re.IGNORECASE):
        raise InputError(f"{model.spec} is a floating alias, and cannot be sealed. Name a fixed version.")


def _get_text_role(text_name: str) -> Role:
    if text_name.startswith("text:"):
        return "unsealed"
    if text_name not in _TEXT_ROLES:
        raise make_unknown_name_error("text", text_name, [*_TEXT_ROLES, "text:FILE"])
    return _TEXT_ROLES[text_name]


def _check_plan(plan: Plan) -> None:
    arms = {arm.name: arm for arm in plan.arms}
    if not arms:
        raise InputError("evaluate: there is nothing to evaluate. List some policies or texts.")
    if len(arms) < len(plan.arms):
        duplicate_name = next(arm.name for arm in plan.arms if arms[arm.name] is not arm)
        raise InputError(
            f"evaluate: two arms have the same name, {duplicate_name!r}. List each executor and label once."
        )
    for comparison in plan.comparisons:
        _check_names("arm in evaluate.comparisons", (comparison.arm, comparison.against), list(arms))
        baseline_problems = arms[comparison.against].problems
        shared_problems = [name for name in arms[comparison.arm].problems if name in baseline_problems]
        _check_names("problem in evaluate.comparisons", comparison.problems, shared_problems)


def _check_names(kind: str, names: Iterable[str], valid_names: Sequence[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise make_unknown_name_error(kind, name, valid_names)
