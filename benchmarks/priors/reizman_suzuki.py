# Model-written by 'files:exchange', which saw the description and no result.
# Confidence: fairly sure of the trends, less sure of the ligand order.
# I recall the ligands and approximate optima of Reizman et al. (2016), which
# seems to be this system, but not the data table. The substrate pair is not
# stated, so the score averages three plausible regimes.
import math

# Relative ability: (bromide, sluggish chloride, chloride + labile boronic acid)
CATALYSTS = {
    'P1-L1': (0.58, 0.42, 1.00),  # XPhos: fast, suits labile boronic acids
    'P1-L2': (0.72, 0.45, 0.88),  # SPhos: good general ligand
    'P1-L3': (0.84, 0.55, 0.91),  # RuPhos: good general ligand
    'P1-L4': (1.00, 0.10, 0.18),  # Xantphos: good for bromides when hot
    'P1-L5': (0.85, 1.00, 0.85),  # PCy3: electron rich, needs heat
    'P1-L6': (0.36, 0.06, 0.20),  # PPh3: poor oxidative addition
    'P1-L7': (0.25, 0.22, 0.36),  # P(tBu)3: prone to deactivation
    'P2-L1': (0.52, 0.36, 0.93),  # XPhos, chloride precatalyst
}


def prior(setting):
    cat = setting['catalyst']
    a, b, c = CATALYSTS.get(cat, (0.6, 0.4, 0.6))
    temp = float(setting['temperature'])
    time = max(float(setting['t_res']), 1.0) / 600.0
    load = max(float(setting['catalyst_loading']), 0.01) / 2.5

    # Arrhenius factor; non-biaryl ligands need more heat to turn over.
    slope = 6800.0 if cat in ('P1-L4', 'P1-L5', 'P1-L6') else 5400.0
    heat = math.exp(-slope * (1.0 / (temp + 273.15) - 1.0 / 383.15))

    # Bromide: conversion saturates; deactivation weakens the gain from time.
    y1 = a * (1.0 - math.exp(-3.0 * heat * load * time ** 0.45))

    # Sluggish chloride: limited by rate throughout the range.
    y2 = b * (1.0 - math.exp(-1.0 * heat * load ** 1.2 * time ** 0.6))

    # Labile boronic acid: fast coupling competes with protodeboronation.
    y3 = c * (1.0 - math.exp(-6.0 * heat * load * time ** 0.4))
    y3 *= math.exp(-0.14 * math.exp((temp - 110.0) / 14.0) * time ** 0.5)

    # More palladium helps coupling outrun side reactions in every regime.
    return 100.0 * (0.35 * y1 + 0.20 * y2 + 0.45 * y3) * load ** 0.12
