"""The surrogate of a task: one lazily fitted posterior for each outcome."""

from functools import cached_property

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.additive_hyperparameters import PriorOptions
from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG, SurrogateConfig
from bbo_env.policies.surrogate.model_selection import fit_failure_model, fit_outcome_model
from bbo_env.policies.surrogate.posterior import Posterior
from bbo_env.policies.surrogate.training_data import select_training_data
from bbo_env.policies.surrogate.transfer.priors import TransferPriors, get_transfer_priors
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Task


class Surrogate:
    """Models of all outcomes of `task`, each fitted to `history` on first use.

    Args:
        rng: Supplies one seed, so a model does not depend on the order in which outcomes are requested.
        explore_globally: Use the non-smooth prior for goals, in order to find another basin of attraction.
        for_prediction: Model the whole range of each outcome, without the warps that magnify its best values.

    Attributes:
        training_data: At most `config.max_rows` rows in normalised coordinates, sorted best first.
    """

    def __init__(
        self,
        task: Task,
        history: History,
        rng: np.random.Generator,
        *,
        explore_globally: bool = False,
        for_prediction: bool = False,
        config: SurrogateConfig = DEFAULT_SURROGATE_CONFIG,
    ) -> None:
        self.task = task
        self.config = config
        self.normalized_space = NormalizedSpace(task.space)
        self.is_experimental = task.is_experimental
        self.explore_globally = explore_globally
        self.training_data = select_training_data(self.normalized_space, history, config.max_rows)
        self._prior_options = PriorOptions(
            nonsmooth=task.is_experimental, noisy=task.noisy, for_prediction=for_prediction
        )
        self._seed = int(rng.integers(2**63))
        self._posteriors: dict[str, Posterior | None] = {}

    def get_posterior(self, outcome: str) -> Posterior | None:
        """Return the posterior of `outcome`, or None if its observed values are all equal."""
        if outcome not in self._posteriors:
            outcome_index = self.training_data.optimization_config.outcome_names.index(outcome)
            self._posteriors[outcome] = fit_outcome_model(
                self.normalized_space,
                self.training_data,
                outcome,
                self._prior_options,
                np.random.default_rng([self._seed, 1 + outcome_index]),
                explore_globally=self.explore_globally,
                transfer_priors=self.transfer_priors,
                config=self.config,
            )
        return self._posteriors[outcome]

    @cached_property
    def transfer_priors(self) -> TransferPriors | None:
        """The priors learnt from the task's source tasks and user prior, if they are informative."""
        return get_transfer_priors(self.task, self.config.transfer)

    @cached_property
    def failure_posterior(self) -> Posterior | None:
        """The posterior of an indicator that is positive where evaluations fail; None if it is constant."""
        return fit_failure_model(
            self.normalized_space,
            self.training_data,
            PriorOptions(nonsmooth=self.is_experimental),
            np.random.default_rng(self._seed),
            self.config,
        )
