"""The smallest `exec:` optimiser. It needs only the standard library.

bbo bench -p "exec:python examples/external/hill_climber.py" -p random -f quadratic --out runs/climber
"""

import json
import random
import sys

for line in sys.stdin:
    request = json.loads(line)
    rng = random.Random(f"{request['seed']} {len(request['x'])}")
    bounds = list(zip(request["lower"], request["upper"], strict=True))
    results = [(y, x) for x, y in zip(request["x"], request["y"], strict=True) if y is not None]
    incumbent = min(results)[1] if results else [(low + high) / 2 for low, high in bounds]
    point = [
        min(max(rng.gauss(value, 0.1 * (high - low)), low), high)
        for value, (low, high) in zip(incumbent, bounds, strict=True)
    ]
    print(json.dumps({"points": [point]}), flush=True)
