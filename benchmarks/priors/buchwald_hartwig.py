# Model-written by 'files:exchange', which saw the description and no result.
# Confidence: moderate. I recognise the system (Ahneman, Doyle et al., 2018) and
# recall its broad trends, but no individual yields. The numbers are estimates
# from those trends and from mechanism. The aryl halide is unknown.
import math

# (fraction of the yield retained, sensitivity to strong base)
ADDITIVE = {
    # C3-substituted rings resist ring opening and N-O insertion
    '3-phenylisoxazole': (0.96, 0.1),
    '3-methyl-5-phenylisoxazole': (0.94, 0.0),
    'ethyl-3-methoxyisoxazole-5-carboxylate': (0.91, 0.3),
    'N,N-dibenzylisoxazol-3-amine': (0.90, 0.0),
    'ethyl-5-methylisoxazole-3-carboxylate': (0.89, 0.3),
    '3-methylisoxazole': (0.88, 0.2),
    'ethyl-3-methylisoxazole-5-carboxylate': (0.85, 0.3),
    '3,5-dimethylisoxazole': (0.84, 0.0),
    '5-methyl-3-(1H-pyrrol-1-yl)isoxazole': (0.81, 0.0),
    # C3 blocked, but electron-poor: mild inhibition
    'methyl-5-(furan-2-yl)isoxazole-3-carboxylate': (0.73, 0.4),
    'methyl-5-(thiophen-2-yl)isoxazole-3-carboxylate': (0.71, 0.4),
    'ethyl-isoxazole-3-carboxylate': (0.64, 0.7),
    # C3-H rings open to nitriles that bind palladium
    '4-phenylisoxazole': (0.74, 0.5),
    '5-phenylisoxazole': (0.68, 0.5),
    'N,N-dibenzylisoxazol-5-amine': (0.63, 0.4),
    'benzo[d]isoxazole': (0.60, 0.5),
    '5-methylisoxazole': (0.51, 0.6),
    '5-(2,6-difluorophenyl)isoxazole': (0.46, 0.6),
    # C3-H and an activated N-O bond: strong poisons
    'ethyl-5-methylisoxazole-4-carboxylate': (0.36, 0.6),
    'methyl-isoxazole-5-carboxylate': (0.34, 0.7),
    'benzo[c]isoxazole': (0.30, 0.6),
    'ethyl-isoxazole-4-carboxylate': (0.23, 0.7),
}

# Very bulky ligands suit soluble bases; the dicyclohexyl ligand lags
LIGAND = {
    't-Bu-X-Phos': 1.00,
    't-Bu-BrettPhos': 0.96,
    'Ad-BrettPhos': 0.93,
    'X-Phos': 0.48,
}

# (general efficiency, harshness towards sensitive additives)
BASE = {
    'MTBD': (1.00, 0.0),
    'BTMG': (0.82, 0.10),
    'P2Et': (0.73, 0.25),
}


def prior(setting):
    ligand = setting.get('Ligand')
    base = setting.get('Base')
    a, sensitivity = ADDITIVE.get(setting.get('Additive'), (0.65, 0.4))
    b, harshness = BASE.get(base, (0.83, 0.1))
    lig = LIGAND.get(ligand, 0.8)

    # Any factor can spoil the reaction, so multiply
    score = a * b * lig

    # Stronger bases degrade sensitive isoxazoles and esters
    score *= math.exp(-sensitivity * harshness)

    if ligand == 'X-Phos':
        # A less hindered catalyst is more easily poisoned
        score *= a ** 0.2
        # A strong base helps deprotonate its less acidic amine complex
        if base == 'P2Et':
            score *= 1.3

    return 100.0 * score
