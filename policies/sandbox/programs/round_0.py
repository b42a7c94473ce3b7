def optimize(f, dim, budget, lower, upper):
    for _ in range(budget):
        f(suggest())
