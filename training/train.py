"""Train the learned optimiser by backpropagation through whole episodes. Requires the extra `train`.

python training/train.py weights.npz
"""

import random
from pathlib import Path

import click
import numpy as np
import torch
from landscapes import FAMILY_SIZE, RandomObjectives
from pytorch_optimizer import SOAP
from torch import Tensor
from torch_backend import TorchBackend, expand_weights

from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.default.learned_optimizer.next_point import propose_second_point, propose_step
from bbo_env.policies.default.learned_optimizer.recurrent_state import update_state

# The relative frequencies of dimensions and of evaluation batch sizes.
DIM_WEIGHTS = {2: 1.5, 3: 3, 4: 5, 5: 6, 6: 8, 7: 9, 8: 18, 9: 8, 10: 8}
DIM_WEIGHTS |= {12: 5, 14: 2, 16: 2, 20: 1.3, 24: 0.6, 30: 0.6}
BATCH_SIZE_WEIGHTS = {1: 11, 2: 1, 3: 1, 4: 4, 5: 1, 6: 1, 8: 1}
EPISODES_PER_STEP = 256  # for budgets of up to 20
REGRET_OFFSET = 0.007  # as a fraction of random search's regret; the loss is almost flat below it
SOFTMIN_TEMPERATURE = 0.2  # of the selection of the best point, in log regret


def sample_episode_shape() -> tuple[int, int, int]:
    """Return a random dimension, budget and evaluation batch size."""
    (dim,) = random.choices(list(DIM_WEIGHTS), list(DIM_WEIGHTS.values()))
    max_budget = min(5 * dim, max(36, 1.6 * dim + 6))
    budget = round(random.triangular(dim + 2, max_budget, min(2.2 * dim + 1, max_budget)))
    (batch_size,) = random.choices(list(BATCH_SIZE_WEIGHTS), list(BATCH_SIZE_WEIGHTS.values()))
    return dim, budget, min(batch_size, budget // 3)


def unroll_episodes(
    backend: TorchBackend, objectives: RandomObjectives, budget: int, batch_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Run one episode on each objective, with results that arrive `batch_size` at a time.

    The first batch varies every factor, as the policy's space-filling design does. A tenth of the families
    start with random points, which represent a user's earlier results.

    Returns:
        The true values and the observed values, each of shape (episodes, budget), and a penalty on proposals
        outside the box, shape (episodes,).
    """
    episode_count, dim = objectives.episode_count, objectives.dim
    has_random_start = objectives.sample_per_family() < 0.1
    random_point_count = has_random_start * (1 + (budget - 1) * objectives.sample_per_family()).floor()
    random_half_width = objectives.sample_per_family().mul(1.5).clamp(0.2, 1)
    random_center = (1 - random_half_width) * (2 * torch.rand(episode_count, dim) - 1)
    first_batch_radius = 0.15 + 0.3 * objectives.sample_per_family()

    x = torch.empty(episode_count, 0, dim)
    true_values, observed_values = torch.empty(episode_count, 0), torch.empty(episode_count, 0)
    bound_penalty = torch.zeros(episode_count)
    state, processed_count = None, 1
    for count in range(budget):
        signs = torch.randn(episode_count, dim).sign()
        result_count = count - count % batch_size
        while processed_count < result_count:
            processed_count += 1
            history = HistoryFeatures(
                backend,
                x[:, :processed_count],
                observed_values[:, :processed_count],
                budget - processed_count - 1,
            )
            state = update_state(backend, history, state)
        if state:
            point = propose_step(backend, state, x[:, result_count:], signs)[0].nan_to_num(0, 0, 0)
        elif result_count:
            point = propose_second_point(backend, x, signs)
        else:
            radius = first_batch_radius if count else 0.0  # the first point is the centre
            point = radius * signs * (0.6 + 0.8 * torch.rand(episode_count, dim))
        random_point = random_center + random_half_width * (2 * torch.rand(episode_count, dim) - 1)
        point = torch.where(count < random_point_count, random_point, point)
        bound_penalty = bound_penalty + (point - point.clamp(-1, 1)).square().sum(-1).log1p()
        point = backend.clip_gradient(objectives.snap_points(point).clamp(-1, 1), 30)[:, None]
        true_value, observed_value = objectives(point)
        x = torch.cat([x, point], 1)
        true_values = torch.cat([true_values, true_value], 1)
        observed_values = torch.cat([observed_values, observed_value], 1)
    return true_values, observed_values, bound_penalty


def compute_loss(backend: TorchBackend, objectives: RandomObjectives, budget: int, batch_size: int) -> Tensor:
    """Return each episode's weighted log regret at its best observed point, shape (episodes,).

    The weights make the gradient that of the log of each family's mean regret. Without them, a rare episode
    of high regret would count no more than a further improvement in one of low regret.
    """
    true_values, observed_values, bound_penalty = unroll_episodes(backend, objectives, budget, batch_size)
    log_regret = (true_values.clamp(min=0) / objectives.random_search_regret + REGRET_OFFSET).log()
    observed_gaps = observed_values - observed_values.amin(1, keepdim=True)
    apparent_regret = observed_gaps + true_values.gather(1, observed_values.argmin(1, keepdim=True))
    log_apparent_regret = (apparent_regret.detach() / objectives.random_search_regret + REGRET_OFFSET).log()
    final_log_regret = ((-log_apparent_regret / SOFTMIN_TEMPERATURE).softmax(1) * log_regret).sum(1)
    family_log_regrets = final_log_regret.detach().nan_to_num(-30).view(-1, FAMILY_SIZE)
    backend.episode_weights = FAMILY_SIZE * family_log_regrets.softmax(1).flatten()
    return backend.episode_weights * (
        final_log_regret + 0.03 * log_regret[:, -3:].mean(1) + 0.01 * bound_penalty
    )


def compute_learning_rate(progress: float, *, is_pretrained: bool) -> float:
    """Return the rate at `progress` in [0, 1]. It decays, as a high rate later only adds noise."""
    if is_pretrained:
        return float(np.interp(progress, [0, 0.02, 0.4, 1], [5e-5, 6e-4, 4e-4, 2e-5]))
    return float(
        np.interp(progress, [0, 0.003, 0.06, 0.15, 0.5, 1], [2e-4, 2.5e-3, 1.5e-3, 1e-3, 6e-4, 3e-5])
    )


@click.command(help=__doc__)
@click.argument("output_path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--start", "start_path", type=click.Path(exists=True, dir_okay=False), help="Initial weights.")
@click.option("--steps", "step_count", default=4000, help="Gradient steps. Each takes about a second.")
@click.option("--seed", default=0)
def main(output_path: Path, start_path: str | None, step_count: int, seed: int) -> None:
    """Train for `step_count` steps, and write the averaged weights to `output_path` every 50 steps."""
    random.seed(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    pretrained = {}
    if start_path:
        pretrained = {name: torch.from_numpy(values) for name, values in np.load(start_path).items()}
    weights = {name: values.requires_grad_() for name, values in expand_weights(pretrained).items()}
    moving_average = {name: values.detach().clone() for name, values in weights.items()}
    midpoint_average = moving_average
    optimizer = SOAP(weights.values(), betas=(0.9, 0.98), weight_decay=0.003, precondition_frequency=10)
    backend = TorchBackend(weights)
    sequential_losses, batched_losses = [], []
    for step in range(1, step_count + 1):
        dim, budget, batch_size = sample_episode_shape()
        episode_count = FAMILY_SIZE * int(EPISODES_PER_STEP / FAMILY_SIZE * min(20 / budget, 1))
        losses = compute_loss(backend, RandomObjectives(episode_count, dim, budget), budget, batch_size)
        optimizer.zero_grad()
        losses.sum().backward()  # not the mean, because the gradient clipping bounds are per episode
        for values in weights.values():
            if values.grad is not None:
                values.grad = values.grad.nan_to_num(0, 0, 0) / EPISODES_PER_STEP
        torch.nn.utils.clip_grad_norm_(weights.values(), 3.0)
        optimizer.param_groups[0]["lr"] = compute_learning_rate(
            step / step_count, is_pretrained=bool(start_path)
        )
        optimizer.step()
        for name, values in weights.items():
            moving_average[name].lerp_(values.detach(), max(0.01, 3 / (step + 2)))
        if step == step_count // 2:  # the mean of two distant moving averages outperforms either
            midpoint_average = {name: values.clone() for name, values in moving_average.items()}
        (batched_losses if batch_size > 1 else sequential_losses).append(losses.detach().nanmean().item())
        if step % 50 == 0 or step == step_count:
            averaged = {
                name: values.lerp(midpoint_average[name], 0.5) for name, values in moving_average.items()
            }
            np.savez(output_path, **{name: values.numpy() for name, values in averaged.items()})
            sequential, batched = (
                np.mean(log[-50:] or [np.nan]) for log in (sequential_losses, batched_losses)
            )
            click.echo(f"step {step}: loss {sequential:.3f} sequential, {batched:.3f} in batches")


if __name__ == "__main__":
    main()
