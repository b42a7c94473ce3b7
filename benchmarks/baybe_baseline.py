"""BayBE (`pip install baybe==0.15.0`) on a `PoolCampaign`, with its default recommender."""

import warnings

import pandas as pd
from plates import BATCH_COUNT, BATCH_SIZE, PoolCampaign


def run_baybe(campaign: PoolCampaign, *, use_source_tasks: bool = False) -> list[int]:
    """Return the indices of the evaluated pool rows. Source tasks enter through a `TaskParameter`."""
    import baybe
    from baybe import objectives, parameters, searchspace, targets

    rows = pd.concat([campaign.pool, campaign.source_rows]) if use_source_tasks else campaign.pool
    declared = [
        parameters.NumericalDiscreteParameter(name, rows[name].unique().tolist())
        if pd.api.types.is_numeric_dtype(rows[name])
        else parameters.CategoricalParameter(name, rows[name].unique().tolist())
        for name in campaign.factors
    ]
    if use_source_tasks:
        tasks = rows.task.unique().tolist()
        declared.append(parameters.TaskParameter("task", tasks, active_values=[campaign.task]))
    candidates = campaign.pool[[parameter.name for parameter in declared]]
    space = searchspace.SearchSpace(searchspace.SubspaceDiscrete(declared, candidates))
    goals = [targets.NumericalTarget(name, minimize=sense == "min") for name, sense in campaign.goals.items()]
    objective = objectives.ParetoObjective(goals) if len(goals) > 1 else goals[0].to_objective()
    selected_indices: list[int] = []
    with warnings.catch_warnings(action="ignore"), baybe.Settings(random_seed=campaign.seed):
        optimizer = baybe.Campaign(space, objective, allow_recommending_already_recommended=False)
        if use_source_tasks:
            optimizer.add_measurements(campaign.source_rows)
        for _ in range(BATCH_COUNT):
            batch_indices = optimizer.recommend(BATCH_SIZE).index
            optimizer.add_measurements(campaign.pool.loc[batch_indices])
            selected_indices += batch_indices.tolist()
    return selected_indices
