# Model-written by 'files:exchange', which saw the description and no result.
import math

# Moderately sure of the shape, unsure of the order on the high plateau.
# I know of this benchmark (Storm WordCount, BO4CO studies), but do not
# recall its measured results. The terms come from queueing reasoning.


def prior(setting):
    p = max(float(setting.get('Max_spout', 1000)), 1.0)
    s = max(float(setting.get('Spliters', 3)), 1.0)
    c = max(float(setting.get('Counters', 9)), 1.0)
    lp = math.log10(p)

    # Stage capacities: sublinear scaling; counters suffer from key skew.
    split_cap = s ** 0.75
    count_cap = 0.62 * c ** 0.72

    # Soft bottleneck among the stages and the spout / cluster limit.
    cap = (split_cap ** -2.5 + count_cap ** -2.5 + 4.5 ** -2.5) ** -0.4

    # Many executors contend mildly for a few cores.
    cap /= 1.0 + 0.08 * ((s + c) / 24.0) ** 2

    # Little's law: the window limits the rate, and higher capacity
    # needs a larger window to be filled.
    window_cap = 0.22 * p ** 0.75
    rate = 1.0 / (1.0 / cap + 1.0 / window_cap)
    score = math.log(rate)

    # Huge windows bring queues, garbage collection and timeouts,
    # more so when the counters lag behind the splitters.
    excess = math.log(1.0 + math.exp(2.0 * (lp - 3.7))) / 2.0
    lag = split_cap / (split_cap + count_cap)
    score -= excess * (0.01 + 0.03 * lag)

    return score
