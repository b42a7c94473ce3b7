# Model-written by 'files:exchange', which saw the description and no result.
import math


def prior(setting):
    # Moderately sure. I recognise the system (Perera et al., Science 2018) and
    # recall broad trends only, not individual yields. The substrate pair is
    # unknown, so the scores hedge across leaving groups.
    ligand = setting.get('Ligand')
    base = setting.get('Base')
    solvent = setting.get('Solvent')

    # Catalyst activity within one minute, on a logit scale.
    lig = {
        'AmPhos': 0.70,      # general for heteroaryl couplings
        'CataCXiumA': 0.76,  # bulky, electron rich and robust
        'P(Cy)3': 0.56,      # good with N-heterocycles
        'P(Ph)3': 0.72,      # excellent unless the partner is a chloride
        'P(o-Tol)3': -0.15,  # labile, weak donor
        'P(tBu)3': 0.22,     # active but air sensitive, poor with triflates
        'SPhos': 0.58,       # general, also activates chlorides
        'XPhos': 0.52,       # likewise, but less soluble
        'Xantphos': -1.50,   # slow chelate
        'dppf': -0.25,       # slower chelate
        'dtbpf': 0.15,       # electron-rich chelate
    }.get(ligand, 0.2)

    # Base solubility, Pd reduction and boronate formation.
    sol = {'MeOH': 0.48, 'MeCN': 0.30, 'THF': -0.22, 'DMF': -0.28}.get(solvent, 0.0)

    # All the bases work in wet solvent, so differences are small.
    bas = {
        'NaOH': 0.12, 'KOH': 0.07, 'LiOtBu': 0.08, 'K3PO4': 0.06,
        'CsF': 0.04, 'NaHCO3': 0.02, 'Et3N': -0.17,
    }.get(base, 0.0)

    score = lig + sol + bas

    # Methanol supports weak bases; hydroxide is consumed by hot DMF;
    # salts may separate into an aqueous phase in THF.
    score += {
        ('MeOH', 'Et3N'): 0.12, ('MeOH', 'NaHCO3'): 0.08,
        ('MeOH', 'CsF'): 0.02,
        ('DMF', 'NaOH'): -0.10, ('DMF', 'KOH'): -0.10,
        ('DMF', 'LiOtBu'): -0.06, ('DMF', 'CsF'): 0.05,
        ('DMF', 'NaHCO3'): 0.05,
        ('THF', 'NaHCO3'): -0.08, ('THF', 'CsF'): -0.04,
        ('MeCN', 'K3PO4'): 0.06,
    }.get((solvent, base), 0.0)

    # Biaryl phosphines suit MeCN; labile or slowly reduced catalysts gain
    # from methanol; small or compact donors tolerate the other solvents.
    score += {
        ('XPhos', 'MeCN'): 0.25, ('SPhos', 'MeCN'): 0.16,
        ('P(Ph)3', 'MeCN'): 0.07, ('AmPhos', 'MeCN'): 0.04,
        ('dtbpf', 'MeCN'): 0.12, ('dppf', 'MeCN'): 0.10,
        ('P(o-Tol)3', 'MeOH'): 0.25, ('P(tBu)3', 'MeOH'): 0.18,
        ('P(Cy)3', 'MeOH'): 0.10, ('dtbpf', 'MeOH'): 0.10,
        ('Xantphos', 'MeOH'): -0.20,
        ('CataCXiumA', 'THF'): 0.15, ('P(Cy)3', 'DMF'): 0.08,
    }.get((ligand, solvent), 0.0)

    # Strong base speeds activation and transmetalation with hindered ligands.
    if ligand in ('XPhos', 'SPhos', 'Xantphos') and base in ('NaOH', 'KOH', 'LiOtBu', 'K3PO4'):
        score += 0.05

    # Yield saturates at both ends.
    return 100.0 / (1.0 + math.exp(-score))
