"""Open-source Vizier's default algorithm (GP-UCB-PE) as an `exec:` optimiser, in a venv of its own.

python3.11 -m venv vizier && vizier/bin/pip install -r examples/external/vizier.txt
bbo bench -p "exec:vizier/bin/python examples/external/run_vizier.py" -p random -f quadratic --out runs/vizier

The designer is called directly, so no server starts. Set JAX_COMPILATION_CACHE_DIR to compile only once.
"""

import jax
from serve import serve
from vizier import algorithms as vza
from vizier import pyvizier as vz
from vizier._src.algorithms.designers.gp_ucb_pe import VizierGPUCBPEBandit
from vizier._src.algorithms.optimizers.vectorized_base import VectorizedOptimizer
from vizier.pyvizier.converters import TrialToModelInputConverter, padding

jax.config.update("jax_enable_x64", True)  # as Vizier's own service does


class Vizier:
    """Vizier's GP-UCB-PE designer with an ask-and-tell interface on the unit cube."""

    def __init__(self, dim: int, seed: int) -> None:
        self.names = [f"x{axis}" for axis in range(dim)]
        problem = vz.ProblemStatement()
        for name in self.names:
            problem.search_space.root.add_float_param(name, 0.0, 1.0)
        problem.metric_information.append(vz.MetricInformation("y", goal=vz.ObjectiveMetricGoal.MINIMIZE))
        # Without padding, JAX compiles everything again for each new trial.
        schedule = padding.PaddingSchedule(num_trials=padding.PaddingType.MULTIPLES_OF_10)
        self.designer = VizierGPUCBPEBandit(
            problem,
            rng=jax.random.PRNGKey(seed),
            padding_schedule=schedule,
            acquisition_optimizer_factory=self.get_acquisition_optimizer,
        )
        self.acquisition_optimizer: VectorizedOptimizer | None = None
        self.result_count = 0

    def get_acquisition_optimizer(self, converter: TrialToModelInputConverter) -> VectorizedOptimizer:
        # The default optimiser is stateless, but JAX traces each new one again: its parts hash by identity.
        if self.acquisition_optimizer is None:
            self.acquisition_optimizer = VizierGPUCBPEBandit.default_acquisition_optimizer_factory(converter)
        return self.acquisition_optimizer

    def tell(self, point: list[float], value: float | None) -> None:
        self.result_count += 1
        trial = vz.Trial(id=self.result_count, parameters=dict(zip(self.names, point, strict=True)))
        if value is None:
            trial.complete(vz.Measurement(), infeasibility_reason="failed")
        else:
            trial.complete(vz.Measurement({"y": value}))
        self.designer.update(vza.CompletedTrials([trial]), vza.ActiveTrials())

    def ask(self) -> list[float]:
        parameters = self.designer.suggest(1)[0].parameters
        return [float(parameters[name].value) for name in self.names]


if __name__ == "__main__":
    serve(Vizier)
