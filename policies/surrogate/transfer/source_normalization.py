"""Selection of the input transform, output transform and kernel that best explain the source tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.policies.surrogate.config import TransferConfig
from bbo_env.policies.surrogate.learned_kernel import CovarianceComponent, KernelFit, fit_kernel
from bbo_env.policies.surrogate.transfer.input_transforms import InputTransform
from bbo_env.policies.surrogate.transfer.output_transforms import SourceOutputTransform
from bbo_env.policies.surrogate.transfer.sources import SourceTask
from bbo_env.space import Array


class _SubsampleSize(NamedTuple):
    max_rows: int
    max_tasks: int


_SCREENING_SIZE = _SubsampleSize(max_rows=100, max_tasks=6)
_FINAL_SIZE = _SubsampleSize(max_rows=300, max_tasks=12)


class SourceNormalization(NamedTuple):
    """A pair of transforms, and the kernel fitted to the source tasks under them.

    Attributes:
        noise_variance: The variance of a transformed observation.
        task_offset_variance: Between the tasks' constant terms.
        log_posterior: The log posterior of `kernel_fit`, as a density of the untransformed values.
        is_informative: False if pure noise explains the values about as well as the kernel does.
    """

    input_transform: InputTransform
    output_transform: SourceOutputTransform
    kernel_fit: KernelFit
    noise_variance: float
    task_offset_variance: float
    log_posterior: float
    is_informative: bool

    def transform_source(self, source: SourceTask) -> SourceTask:
        """Apply both transforms to `source`, whose points are in box coordinates."""
        return SourceTask(self.input_transform.from_box(source.x), self.output_transform(source.y))


def select_normalization(
    sources: Sequence[SourceTask],
    input_transforms: Sequence[InputTransform],
    output_transforms: Sequence[SourceOutputTransform],
    config: TransferConfig,
) -> SourceNormalization | None:
    """Select the output transform and then the input transform on a subsample, and refit on more rows.

    Returns:
        None if the values do not depend on the factors.
    """
    default_input, *other_inputs = input_transforms
    candidates = [
        _fit_normalization(sources, default_input, output_transform, _SCREENING_SIZE, config)
        for output_transform in output_transforms
    ]
    best = max(candidates, key=lambda candidate: candidate.log_posterior)
    candidates = [
        _fit_normalization(sources, input_transform, best.output_transform, _SCREENING_SIZE, config)
        for input_transform in other_inputs
    ]
    best = max([best, *candidates], key=lambda candidate: candidate.log_posterior)
    best = _fit_normalization(
        sources, best.input_transform, best.output_transform, _FINAL_SIZE, config, initial_fit=best.kernel_fit
    )
    return best if best.is_informative else None


def _fit_normalization(
    sources: Sequence[SourceTask],
    input_transform: InputTransform,
    output_transform: SourceOutputTransform,
    size: _SubsampleSize,
    config: TransferConfig,
    initial_fit: KernelFit | None = None,
) -> SourceNormalization:
    """Fit the kernel to a subsample that takes rows from the tasks in round-robin order."""
    sources = sources[: size.max_tasks]
    row_counts = [len(source.y) for source in sources]
    indices_within_task = np.concatenate([np.arange(row_count) for row_count in row_counts])
    rows = np.argsort(indices_within_task, kind="stable")[: size.max_rows]
    task_indices = np.repeat(np.arange(len(sources)), row_counts)[rows]
    x = input_transform.from_box(np.vstack([source.x for source in sources])[rows])
    y = np.concatenate([output_transform(source.y) for source in sources])[rows]
    log_derivatives = np.concatenate(
        [output_transform.compute_log_derivatives(source.y) for source in sources]
    )

    is_same_task = task_indices[:, None] == task_indices
    components = [
        CovarianceComponent(np.eye(len(y)), config.source_noise_variance),
        CovarianceComponent(is_same_task.astype(float), config.task_offset_variance),
    ]
    fit = fit_kernel(
        x,
        y,
        input_transform.is_categorical,
        components,
        config.kernel,
        is_same_task=is_same_task,
        initial_fit=initial_fit,
    )
    noise_variance, task_offset_variance = fit.component_variances
    null_log_likelihood = _compute_null_log_likelihood(y, task_indices, task_offset_variance)
    is_significant = fit.log_posterior > null_log_likelihood + config.min_log_bayes_factor
    return SourceNormalization(
        input_transform,
        output_transform,
        fit,
        noise_variance=float(noise_variance),
        task_offset_variance=task_offset_variance,
        log_posterior=fit.log_posterior + log_derivatives[rows].sum(),
        is_informative=is_significant or len(y) < config.min_rows_to_reject,
    )


def _compute_null_log_likelihood(y: Array, task_indices: NDArray[np.intp], offset_variance: float) -> float:
    """Return the log likelihood of pure noise around per-task offsets, with the kernel fit's offset prior."""
    row_counts = np.bincount(task_indices)
    residuals = y - (np.bincount(task_indices, y) / row_counts)[task_indices]
    variance = residuals @ residuals / max(len(y) - len(row_counts), 1) + 1e-9
    return -(len(y) * (1 + np.log(variance)) + np.log1p(row_counts * offset_variance / variance).sum()) / 2
