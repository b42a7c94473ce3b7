"""The practice stage: a model writes challengers, and a valid, strictly better one replaces the incumbent."""

from bbo_env.policies.base import PolicyError
from bbo_env.policies.llm.parsing import UnusableReplyError
from bbo_env.policies.sandbox.interpreter import MAX_SECONDS, CodeError
from bbo_env.policies.sandbox.program import compute_max_host_calls
from bbo_env.protocols.authoring.code_replies import extract_code
from bbo_env.protocols.authoring.examiner import request_examiner_objective
from bbo_env.protocols.authoring.family_record import describe_family
from bbo_env.protocols.authoring.practice_record import describe_problems, describe_rounds
from bbo_env.protocols.experience import collect_experience
from bbo_env.protocols.folder import get_incumbent
from bbo_env.protocols.runtime.jobs import GeneratedCode, ProblemHandle
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.scores import InstanceBatch
from bbo_env.protocols.store.records import PracticeRound
from bbo_env.splits import instance_numbers


def run_practice(run: Run) -> None:
    """Run the practice rounds that are not stored yet. A specialist first collects its experience."""
    settings, run_store = run.study.practice, run.run_store
    if run.study.is_specialist and run_store.experience.read() is None:
        experience = collect_experience(run)
        run_store.experience.write(experience)
        run.print_status(
            f"Round 0: {experience.evaluation_count:,} evaluations of experience on "
            f"{len(experience.tasks)} tasks."
        )
    run_store.rounds.truncate_partial_line()
    rounds = list(run_store.rounds)
    while len(rounds) < settings.rounds:
        new_round = _run_examiner_round(run, rounds) if settings.examiner else _run_round(run, rounds)
        if run.replay:
            new_round = run.replay.restore_recorded_scores(new_round)
        run_store.rounds.append([new_round])
        rounds.append(new_round)
        status = f"Practice round {new_round.number} of {settings.rounds}: {new_round.verdict}"
        if new_round.challenger and new_round.incumbent:
            status += f" ({new_round.challenger.score:.4g} against {new_round.incumbent.score:.4g})"
        run.print_status(status)


def make_practice_problems(run: Run) -> list[ProblemHandle]:
    """Return the study's practice problems on the practice split."""
    return [run.make_problem(spec, "practice") for spec in run.study.practice.problems]


def _run_round(
    run: Run,
    previous_rounds: list[PracticeRound],
    examiner_problem: ProblemHandle | None = None,
    key_suffix: str = "",
) -> PracticeRound:
    """Request one challenger, and compare it with the incumbent on new instances.

    Args:
        examiner_problem: Replaces the study's practice problems in this round.
        key_suffix: Distinguishes the request's key from that of an earlier attempt at the same round.
    """
    study, number = run.study, len(previous_rounds) + 1
    problems = [examiner_problem] if examiner_problem else make_practice_problems(run)
    _, incumbent_code = get_incumbent(previous_rounds, study)
    incumbent = run.make_program(incumbent_code)
    system, prompt = _build_round_prompts(run, previous_rounds, problems, incumbent)
    try:
        reply = run.query_model("practice", f"round{number:02}{key_suffix}", system, prompt)
        idea, challenger_code = extract_code(reply, "optimize")
    except UnusableReplyError as error:
        return PracticeRound(number=number, verdict="no program", error=str(error))

    result = PracticeRound(number=number, verdict="unchanged", idea=idea, source=challenger_code)
    if challenger_code.split() == incumbent.code.split():
        return result
    instance_count = study.practice.instances
    # A specialist's round 0 has used the first batch of instances.
    batch_index = len(previous_rounds) + (1 if study.is_specialist else 0)
    instances = instance_numbers("practice", study.seed, instance_count, batch_index * instance_count)
    batch = InstanceBatch(run, problems, instances)
    try:
        challenger_episodes = batch.run_policy(run.make_program(challenger_code))
    except PolicyError as error:
        return result.model_copy(update={"verdict": "invalid", "error": f"It failed {error}"})
    try:
        challenger_performance, incumbent_performance = batch.score_policies(
            challenger_episodes, batch.run_policy(incumbent)
        )
    except PolicyError as error:  # an incumbent that fails is no longer valid, so the challenger replaces it
        [performance] = batch.score_policies(challenger_episodes)
        return result.model_copy(
            update={
                "verdict": "accepted",
                "error": f"The incumbent failed {error}",
                "challenger": performance,
            }
        )
    verdict = "accepted" if challenger_performance.score < incumbent_performance.score else "rejected"
    return result.model_copy(
        update={"verdict": verdict, "challenger": challenger_performance, "incumbent": incumbent_performance}
    )


def _build_round_prompts(
    run: Run, previous_rounds: list[PracticeRound], problems: list[ProblemHandle], incumbent: GeneratedCode
) -> tuple[str, str]:
    """Return the system prompt and the user prompt of the next round."""
    study, timeout = run.study, f"{MAX_SECONDS:g}"
    if incumbent.experience:
        budget = problems[0].make_env().task.budget
        helper_call_count = compute_max_host_calls(budget) - budget
        system = run.render_template("specialist_system", calls=helper_call_count, seconds=timeout)
        problem_description = describe_family(run, problems[0], incumbent.experience)
    else:
        system = run.render_template("practice_system", words=study.distill.words, seconds=timeout)
        problem_description = describe_problems(run, problems)
    prompt = run.render_template(
        "practice",
        round=len(previous_rounds) + 1,
        rounds=study.practice.rounds,
        setting=problem_description,
        record=describe_rounds(run, previous_rounds),
    )
    return system, prompt


def _run_examiner_round(run: Run, previous_rounds: list[PracticeRound]) -> PracticeRound:
    """Run a round on the examiner's objective, falling back to the study's problems if it is unusable."""
    try:
        objective = request_examiner_objective(run, previous_rounds)
        result = _run_round(run, previous_rounds, run.make_problem(objective, "practice"))
        return result.model_copy(update={"objective": objective.code})
    except (UnusableReplyError, CodeError) as error:
        result = _run_round(run, previous_rounds, key_suffix="-plain")
        return result.model_copy(update={"examiner_error": str(error)})
