import random


def optimize(f, dim, budget, lower, upper):
    for _ in range(budget):
        f([random.uniform(lower[i], upper[i]) for i in range(dim)])
