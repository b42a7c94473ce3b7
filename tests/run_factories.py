"""Factories that write run directories with synthetic records, for the tests of the report."""

import json

import numpy as np

from bbo_env.io import compute_digest, to_canonical_json
from bbo_env.policies.providers.base import CodeRun, ModelSettings, Reply, Usage
from bbo_env.protocols.design.plan import Arm, Plan
from bbo_env.protocols.design.study import ArmComparison, Study
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import (
    Ablation,
    Design,
    Distillation,
    Episode,
    GateResult,
    LedgerEntry,
    Manifest,
    ModelCall,
    PracticeRound,
    ProgramPerformance,
    Seal,
    StrategyRow,
)

MODEL = ModelSettings(spec="openai:test-model")
MARKUP = "<script>document.title='run'</script><img src=x onerror=alert(1)>\x1b[2J"
PROGRAM_TEMPLATE = "def optimize(f, dim, budget, lower, upper):\n    step = {}\n    f([step] * dim)\n"


def make_plan(roles, problems=("quadratic",), instances=10, budget=20, **overrides):
    """Build a plan. `roles` maps arm names to roles; by default the first arm is compared with each other."""
    first_arm, *other_arms = roles
    fields = {
        "arms": [
            Arm(
                name=name,
                role=role,
                problems=problems,
                model=None if role in ("classical", "champion") else MODEL,
            )
            for name, role in roles.items()
        ],
        "comparisons": [ArmComparison(arm=first_arm, against=other_arm) for other_arm in other_arms],
    } | overrides
    return Plan(split="test", seed=0, dim=8, budget=budget, problems=problems, instances=instances, **fields)


def create_run(directory, plan, study=None, replay=None, objectives=None, **design_fields):
    """Create a run that has only a manifest."""
    directory.mkdir(parents=True, exist_ok=True)
    run = RunFolder(directory)
    design = Design(plan=plan, study=study, **design_fields)
    run.manifest_file.write(Manifest(version="0", design=design, replay=replay, objectives=objectives or {}))
    return run


def make_episode(arm, instance, ys, problem="quadratic", optimum=0.0, **overrides):
    """Build an episode from the minimised values `ys`, in which None is a failed evaluation."""
    best = overrides.pop("best", min((y for y in ys if y is not None), default=None))
    regret = None if best is None or optimum is None else (best - optimum) / overrides.get("scale", 1)
    fields = {"xs": [[float(step)] * 8 for step in range(len(ys))], "best": best, "regret": regret}
    return Episode(arm=arm, problem=problem, instance=instance, ys=ys, optimum=optimum, **fields | overrides)


def create_benchmark_run(
    directory, final_values, problem="quadratic", roles=None, plan_overrides=None, **episode_overrides
):
    """Create a benchmark with a budget of 1. `final_values[arm]` has one value, or None, per instance."""
    instance_count = len(next(iter(final_values.values())))
    roles = dict.fromkeys(final_values, "classical") | (roles or {})
    run = create_run(directory, make_plan(roles, (problem,), instance_count, 1, **plan_overrides or {}))
    run.episodes.append(
        [
            make_episode(arm, instance, [y], problem, **episode_overrides)
            for arm, ys in final_values.items()
            for instance, y in enumerate(ys)
        ]
    )
    return run


def create_multi_problem_run(directory, final_values, roles=None, study=None):
    """Create a run with a budget of 1.

    `final_values[problem][arm]` has one value per instance. An arm runs only on the problems that list it,
    and `quadratic` must list every arm.
    """
    instance_count = len(next(iter(final_values["quadratic"].values())))
    roles = dict.fromkeys(final_values["quadratic"], "classical") | (roles or {})
    plan = make_plan(roles, tuple(final_values), instance_count, 1)
    arms = []
    for arm in plan.arms:
        problems = tuple(problem for problem in final_values if arm.name in final_values[problem])
        arms.append(arm.model_copy(update={"problems": problems}))
    run = create_run(directory, plan.model_copy(update={"arms": tuple(arms)}), study)
    run.episodes.append(
        [
            make_episode(arm.name, instance // 4, [final_values[problem][arm.name][instance // 4]], problem)
            for problem, instance, arm in run.manifest.design.plan.iter_episode_keys()
        ]
    )
    return run


def make_call(
    arm="", instance=None, step=1, attempt=1, text=None, problem="quadratic", stage="evaluate", **overrides
):
    """Build a model call whose reply is `text`, or by default one valid point."""
    reply = Reply(
        text=json.dumps({"points": [[0.5] * 8]}) if text is None else text,
        thoughts="Probe the next axis.",
        code_runs=[CodeRun(code="print(1 + 1)", output="2")] if step == 1 else [],
        usage=overrides.pop("usage", Usage(input_tokens=900, output_tokens=100, thinking_tokens=40)),
    )
    fields = {"model": MODEL.spec, "system": "Minimise.", "prompt": "History: none.\n" * 40, "reply": reply}
    key = f"{stage}-{instance}-step{step:02}-try{attempt}"
    return ModelCall(key=key, stage=stage, arm=arm, problem=problem, instance=instance, **fields | overrides)


def make_performance(score):
    """Build the performance of a program with one loss, equal to `score`."""
    return ProgramPerformance(score=score, losses={"quadratic": [score]}, samples={})


def add_practice(run, verdicts, passed):
    """Store one practice round for each of `verdicts`, and a gate result with the outcome `passed`."""
    incumbent_score = 80.0
    for number, verdict in enumerate(verdicts, 1):
        challenger_score = {"accepted": incumbent_score * 0.6, "rejected": incumbent_score * 1.2}.get(verdict)
        practice_round = PracticeRound(
            number=number,
            verdict=verdict,
            idea=f"Probe each axis in turn, then shrink the step. {MARKUP}",
            source=None if verdict == "no program" else PROGRAM_TEMPLATE.format(number),
            error=f"NameError: {MARKUP}" if verdict == "invalid" else None,
            incumbent=make_performance(incumbent_score),
            challenger=challenger_score and make_performance(challenger_score),
        )
        run.rounds.append([practice_round])
        run.calls.append([make_call(stage="practice", step=number, text=MARKUP, problem="", dollars=0.02)])
        incumbent_score = min(incumbent_score, challenger_score or incumbent_score)
    run.gate.write(
        GateResult(
            passed=passed,
            rule="mean regret at most 1.25 times that of coordinate",
            champion=make_performance(incumbent_score),
            reference=make_performance(18),
            limit=22.5,
        )
    )


def add_seal(run, text):
    """Store a seal with valid hashes for the strategy `text`, which is empty for a specialist."""
    design = run.manifest.design
    fields = design.model_dump(include={"study", "plan", "texts", "templates", "inputs", "parent"})
    fields |= {"text": text, "champion": PROGRAM_TEMPLATE.format(0), "parser_version": 1}
    fields["model"] = design.study.model
    fields["sent"] = {MODEL.spec: {"reasoning_effort": "minimal"}} if design.study.model else {}
    file_hashes = run.hash_development_files()
    seal = Seal(**fields, model_version="v1", dim=8, budget=20, bounds={}, record=file_hashes, sha256="")
    if text:
        run.text_path.write_text(f"{text}\n")
    content = seal.model_dump(mode="json", exclude={"sha256"})
    sha256 = compute_digest(to_canonical_json(content))
    run.seal_path.write_text(to_canonical_json(content | {"sha256": sha256}))


def create_finished_study(directory, problems=("quadratic", "rastrigin"), instances=10):
    """Create a study with every record type, and `MARKUP` in every field that a model or user can write."""
    roles = {
        "harness": "harness",
        "llm": "base",
        "hint": "unsealed",
        "half": "ablation",
        "champion": "champion",
    }
    roles |= dict.fromkeys(["coordinate", "default", "gp", "cma", "random"], "classical")
    comparisons = [ArmComparison(arm="harness", against=arm) for arm in ("llm", "hint", "champion", "gp")]
    plan = make_plan(roles, problems, instances, comparisons=comparisons)
    run = create_run(directory, plan, Study(model=MODEL), texts={"hint": f"Start at the centre. {MARKUP}"})
    add_practice(run, ["accepted", "invalid", "accepted", "rejected", "no program", "accepted"], passed=True)
    text = f"You have few evaluations, so make each one answer a question. {MARKUP}"
    rows = [StrategyRow(behaviour=f"Probes axis {axis} both ways", principle=MARKUP) for axis in range(6)]
    run.distillation.write(Distillation(table=rows, text=text, refusals=["it has 300 words"]))
    add_seal(run, text)
    run.ablations.append([Ablation(name="half", text=MARKUP)])
    rng = np.random.default_rng(0)
    for problem, instance, arm in plan.iter_episode_keys():
        regrets = rng.lognormal(5, 0.4, 20)
        final_factor = 0.1 if arm.name == "harness" else rng.uniform(0.1, 1)
        ys = 7 + regrets * np.geomspace(1, final_factor, 20)
        overrides = {"xs": rng.uniform(-5, 5, (20, 8)).tolist()}
        if arm.name == "llm":
            overrides["counters"] = {"unusable_answers": 1}
            unusable_call = make_call("llm", instance, attempt=1, text=MARKUP, problem=problem)
            run.calls.append([unusable_call, make_call("llm", instance, attempt=2, problem=problem)])
        elif arm.model:
            run.calls.append(
                [make_call(arm.name, instance, step, problem=problem, dollars=0.001) for step in (1, 2, 3)]
            )
        run.episodes.append([make_episode(arm.name, instance, ys.tolist(), problem, 7.0, **overrides)])
    for event, file_hashes in [("started", run.hash_design()), ("finished", run.hash_result_files())]:
        run.ledger.append(
            [
                LedgerEntry(
                    event=event, time="2027-01-01T00:00:00Z", seal=run.read_seal().sha256, files=file_hashes
                )
            ]
        )
    return run
