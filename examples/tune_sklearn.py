"""Tune a support vector classifier in 20 evaluations, and compare with Optuna. Needs scikit-learn.

python examples/tune_sklearn.py [SEEDS]
"""

import sys
from typing import Any

import numpy as np
import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bbo_env.policies import minimize
from bbo_env.policies.adapters import PolicySampler

BUDGET = 20
FACTORS = {
    "C": {"low": 1e-3, "high": 1e3, "log": True},
    "gamma": {"low": 1e-5, "high": 10, "log": True},
    "kernel": {"values": ["rbf", "sigmoid"]},
}
FEATURES, LABELS = load_breast_cancer(return_X_y=True)


def compute_cv_error(setting: dict[str, Any]) -> float:
    model = make_pipeline(StandardScaler(), SVC(**setting))
    return 1 - cross_val_score(model, FEATURES, LABELS, cv=3, scoring="balanced_accuracy").mean()


def evaluate_trial(trial: optuna.Trial) -> float:
    """Return the error of `trial`: the same objective in Optuna's define-by-run style."""
    trial.suggest_float("C", 1e-3, 1e3, log=True)
    trial.suggest_float("gamma", 1e-5, 10, log=True)
    trial.suggest_categorical("kernel", ["rbf", "sigmoid"])
    return compute_cv_error(trial.params)


def run_study(sampler: optuna.samplers.BaseSampler) -> float:
    """Run a study with `sampler`, and return its best value."""
    study = optuna.create_study(sampler=sampler)
    study.optimize(evaluate_trial, n_trials=BUDGET)
    return study.best_value


def main(seed_count: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tuners = {
        "minimize": lambda seed: minimize(compute_cv_error, FACTORS, budget=BUDGET, seed=seed).fun,
        "Optuna, PolicySampler": lambda seed: run_study(PolicySampler(budget=BUDGET, seed=seed)),
        "Optuna, TPESampler": lambda seed: run_study(optuna.samplers.TPESampler(seed=seed)),
    }
    print(f"Best cross-validated error in {BUDGET} evaluations, mean of {seed_count} seed(s)")
    for name, tune in tuners.items():
        print(f"{name:24}{np.mean([tune(seed) for seed in range(seed_count)]):.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
