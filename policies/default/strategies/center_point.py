"""The first point of a task without prior information."""

import numpy as np

from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import ProposalStrategy
from bbo_env.space import Array


class CenterPointStrategy(ProposalStrategy):
    """Starts at the centre of the box, with a random level of each categorical factor."""

    name = "center_point"

    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return the centre if no point is evaluated or pending."""
        if len(context.existing_points):
            return None
        return np.where(context.space.is_categorical, context.space.sample_points(context.rng, 1)[0], 0)
