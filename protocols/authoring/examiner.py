"""Examiner-student practice: a model writes each round's objective. The gate and the test never use it."""

from bbo_env.protocols.authoring.code_replies import extract_code
from bbo_env.protocols.authoring.practice_record import describe_rounds
from bbo_env.protocols.runtime.jobs import GeneratedCode, run_job
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.store.records import PracticeRound
from bbo_env.task import DEFAULT_BUDGET


def request_examiner_objective(run: Run, previous_rounds: list[PracticeRound]) -> GeneratedCode:
    """Request the objective of the next round, and test it with one episode of random search.

    Raises:
        UnusableReplyError: The reply does not define `objective`.
        CodeError: The objective fails.
    """
    study, round_number = run.study, len(previous_rounds) + 1
    prompt = run.render_template(
        "examiner",
        round=round_number,
        rounds=study.practice.rounds,
        budget=study.budget or DEFAULT_BUDGET,
        record=describe_rounds(run, previous_rounds),
    )
    system = run.render_template("examiner_system", dim=study.dim)
    _, code = extract_code(
        run.query_model("examiner", f"round{round_number:02}", system, prompt), "objective"
    )
    objective = GeneratedCode(code)
    run_job(run.make_problem(objective, "practice"), 0, "random")  # fail before the student's call is billed
    return objective
