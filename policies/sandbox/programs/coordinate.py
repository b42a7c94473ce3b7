# The gate's yardstick. PROBE and CAP are fixed for good: changing them would change what passing means.
import math

PROBE = 0.172  # as a share of the axis's range
CAP = 1.0  # the longest jump, in probes
SHRINK = 0.5


def jump(left, middle, right, down, up):
    """The offset of the parabola's minimum and its value; the best of the three if there is none."""
    if math.isfinite(left + middle + right) and down > 0 and up > 0:
        curve = ((right - middle) / up + (left - middle) / down) / (up + down)
        slope = (right - middle) / up - curve * up
        if curve > 0:
            move = min(max(-slope / (2 * curve), -CAP * down), CAP * up)
            return move, middle + slope * move + curve * move * move
    value, _, move = min((middle, 0, 0.0), (left, 1, -down), (right, 2, up))
    return move, value


def optimize(f, dim, budget, lower, upper):
    x = [(lower[i] + upper[i]) / 2 for i in range(dim)]
    value = f(x)
    share = PROBE
    for _ in range(budget):
        for i in range(dim):
            step = share * (upper[i] - lower[i])
            if step > 0:
                down, up = min(step, x[i] - lower[i]), min(step, upper[i] - x[i])
                right = f(x[:i] + [x[i] + up] + x[i + 1 :]) if up > 0 else value
                left = f(x[:i] + [x[i] - down] + x[i + 1 :]) if down > 0 else value
                move, value = jump(left, value, right, down, up)
                x[i] = min(max(x[i] + move, lower[i]), upper[i])
        share *= SHRINK
