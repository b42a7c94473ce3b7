"""Gymnasium environments for black-box optimisation. Importing this package registers them."""

from pathlib import Path

from gymnasium import register

lazy from bbo_env.problem_checker import check_problem

__all__ = ["check_problem"]
__version__ = "0.5.0"

# In a clone without symlinks, `cli`, `policies` and `protocols` are in the parent directory.
if not Path(__file__).with_name("policies").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

register(
    "bbo/Quadratic-v0",
    "bbo_env.objectives.quadratic:QuadraticEnv",
    vector_entry_point="bbo_env.objectives.vector:make_quadratic_envs",
)
register(
    "bbo/Rastrigin-v0",
    "bbo_env.objectives.rastrigin:RastriginEnv",
    vector_entry_point="bbo_env.objectives.vector:make_rastrigin_envs",
)
register(
    "bbo/BBOB-v0",
    "bbo_env.objectives.bbob:BBOBEnv",
    vector_entry_point="bbo_env.objectives.vector:make_bbob_envs",
)
register("bbo/Generated-v0", "bbo_env.objectives.generated:GeneratedEnv")
register("bbo/Function-v0", "bbo_env.function:FunctionEnv")
register("bbo/Family-v0", "bbo_env.family:FamilyEnv")
register("bbo/CandidateList-v0", "bbo_env.tables.benchmark.env:CandidateListEnv")
register("bbo/Production-v0", "bbo_env.objectives.production.env:ProductionEnv")
register("bbo/Multiobjective-v0", "bbo_env.objectives.multiobjective:MultiobjectiveEnv")
register("bbo/COCO-v0", "bbo_env.objectives.coco:COCOEnv")
