"""An environment for an objective that the examiner model wrote. It runs in the sandbox, in practice only."""

import math
from contextlib import closing

from bbo_env.env import BlackBoxEnv, Instance, make_cube_task
from bbo_env.policies.sandbox.interpreter import CodeError, Interpreter, ReturnValue
from bbo_env.space import Array


class ExaminerEnv(BlackBoxEnv):
    """A generated objective on the paper's search space, with no known optimum.

    Args:
        source: Code that defines `objective(x, seed)`. An evaluation raises `CodeError` if it fails.
    """

    def __init__(self, source: str, dim: int, budget: int) -> None:
        super().__init__(make_cube_task(dim, budget))
        self._source = source

    def draw(self, seed: int) -> Instance:
        """Return the instance that passes `seed` to the objective."""

        def evaluate_point(x: Array) -> tuple[Array, float, tuple[()]]:
            # A new interpreter for each evaluation, so that the objective cannot keep state that
            # distinguishes the challenger from the incumbent.
            with closing(Interpreter(seed)) as interpreter:
                code = f"{self._source}\n\nfloat(objective(_x, _seed))"
                result = interpreter.start(code, _x=x.tolist(), _seed=seed)
            if not (isinstance(result, ReturnValue) and isinstance(result.value, float)):
                raise CodeError("The objective did not return a number.")
            if not math.isfinite(result.value):
                raise CodeError("The objective returned NaN or inf.")
            return x, result.value, ()

        return Instance(evaluate_point)
