# Model-written by 'files:exchange', which saw the description and no result.
import math


def prior(setting):
    # Moderately sure of the failure regions, less sure of the exact optimum.
    # The space resembles a public XGBoost tuning benchmark, but I recall no
    # results from it and do not know the data set. This is general experience.
    mcw = float(setting['hp_log2_min_child_weight'])
    sub = float(setting['hp_subsample'])
    col = float(setting['hp_colsample_bytree'])
    gam = float(setting['hp_log2_gamma'])
    lam = float(setting['hp_log2_lambda'])
    eta = max(float(setting['hp_eta']), 1e-7)
    alp = float(setting['hp_log2_alpha'])
    try:
        depth = float(setting['hp_max_depth_index'])
    except (TypeError, ValueError):
        depth = 3.0

    def soft(x):
        # Smooth hinge on a base-2 scale.
        return math.log(1.0 + 2.0 ** x, 2)

    # Shallow trees miss interactions; very deep ones overfit a little.
    depth_scores = {0: -1.10, 1: -0.65, 2: -0.37, 3: -0.20, 4: -0.10,
                    5: -0.04, 6: -0.01, 7: 0.0, 8: -0.004, 9: -0.012,
                    10: -0.022, 11: -0.034, 12: -0.048}
    score = depth_scores.get(depth, -0.2)
    shallow = math.exp(-max(depth, 0.0) / 2.5)

    # Learning rate: best step grows with shallow trees and with shrinkage.
    best_eta = -2.55 + 1.0 * shallow + 0.2 * soft(lam - 2.0) + 0.1 * soft(alp - 1.0)
    d = math.log(eta, 2) - best_eta
    width = 0.50 if d < 0.0 else 0.45
    score -= width * (math.sqrt(1.0 + d * d / 1.5) - 1.0)

    # Large steps are noisy with little L2 and with heavy row subsampling.
    score -= eta * eta * (0.15 + 0.7 * (1.0 - sub)) / (1.0 + 2.0 ** (lam - 3.0))

    # Child weight blocks useful splits, more so when rows are subsampled.
    m = mcw - math.log(max(sub, 0.1), 2)
    score -= 0.30 * soft(m - 1.5) + 0.04 * soft(m + 2.0)
    score -= 0.002 * (mcw + 3.0) ** 2

    # Gamma is harmless when small and prunes away the signal when large.
    score -= 0.42 * soft(gam - 2.0) + 0.0003 * (gam + 7.0) ** 2

    # L1 is harmless when small and zeroes the leaves when large.
    score -= 0.42 * soft(alp - 2.0) + 0.35 * soft(alp - 5.5)
    score -= 0.0003 * (alp + 7.0) ** 2

    # L2 has a broad optimum; heavy L2 slows learning, mostly at small eta.
    score -= 0.002 * (lam + 0.5) ** 2
    score -= 0.12 * (1.1 - eta) * soft(lam - 4.0)

    # Mild sampling helps; strong sampling loses information.
    score -= 1.5 * (sub - 0.86) ** 2
    score -= 1.1 * (col - 0.74) ** 2 + 0.08 * soft((0.42 - col) * 15.0)

    return score
