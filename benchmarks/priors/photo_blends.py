# Model-written by 'files:exchange', which saw the description and no result.
import math


def prior(setting):
    # Moderately sure. I recall qualitative findings from this system (Langner
    # et al. 2020): PCE10-rich blends are unstable, and the two acceptors
    # destabilise each other. I have only a vague memory of the data set's best
    # point being PCBM-rich. All coefficients are estimates.
    d = max(0.0, float(setting.get('mat_1', 0.25)))  # PCE10 or WF3
    p = max(0.0, float(setting.get('mat_2', 0.25)))  # P3HT
    f = max(0.0, float(setting.get('mat_3', 0.25)))  # PCBM
    n = max(0.0, float(setting.get('mat_4', 0.25)))  # oIDTBR
    total = d + p + f + n
    if total < 1e-9:
        return 1.0
    d, p, f, n = d / total, p / total, f / total, n / total

    # Intrinsic bleaching: the donor is worst, the fullerene best.
    deg = 0.33 * d + 0.11 * p + 0.02 * f + 0.055 * n

    # Acceptors quench P3HT's excited states and slow its oxidation.
    deg -= 0.06 * p * f + 0.04 * p * n

    # The acceptors destabilise each other. A little PCBM already disorders
    # oIDTBR, and P3HT softens the effect.
    mix = f * n / (0.25 + 0.9 * f + 0.5 * n)
    deg += 1.15 * mix * (1.0 - 0.5 * p)

    # The amorphous donor sensitises oxygen and disorders oIDTBR, while PCBM
    # can oxidise the donor by way of superoxide.
    deg += 0.10 * d * n + 0.06 * d * f

    # P3HT protects the donor slightly.
    deg -= 0.04 * d * p

    # Lower degradation is better; the logarithm spreads out the best blends.
    return -math.log(0.01 + deg)
