"""A web service under Gunther's universal scalability law, with a cache on Zipf-like traffic."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array,
    worker_count: Array,
    thread_count: Array,
    cache_mb: Array,
    heap_mb: Array,
    query_batch_size: Array,
    garbage_collector: Indices,
) -> Outcomes:
    """Return the throughput, latency and memory. `traits` vary the traffic and the hardware."""
    miss_rate = (1 + cache_mb / (60 * 3 ** traits[0])) ** -0.6
    gc_overhead = np.array([0.1, 0.17, 0.26])[garbage_collector] * 1.3 ** traits[1:4][garbage_collector]
    gc_overhead *= (thread_count + 6) * 40 / heap_mb
    cpu_ms = (2 * 1.4 ** traits[4] + 3 / query_batch_size) * (1 + gc_overhead)
    io_ms = 40 * 2 ** traits[5] * miss_rate + 0.8 * query_batch_size
    runnable_threads = thread_count * cpu_ms / (cpu_ms + io_ms)
    active_cores = worker_count * runnable_threads / (1 + runnable_threads**3) ** (1 / 3)
    slowdown = 1 + (0.03 + 0.002 * 2.5 ** traits[6] * worker_count) * (worker_count - 1)
    gc_pause_ms = np.array([0.09, 0.035, 0.005])[garbage_collector] * heap_mb
    return {
        "throughput_rps": 1000 * active_cores / slowdown / cpu_ms,
        "latency_ms": 2 * (io_ms + cpu_ms * (1 + runnable_threads) * slowdown) + gc_pause_ms,
        "memory_gb": worker_count * (heap_mb + cache_mb + 12 * thread_count) / 1000 * 1.3 ** traits[7],
    }


PROBLEM = ProductionProblem(
    name="web_service",
    description="Maximise the throughput of a web service, within limits on latency and memory.",
    source="Gunther's universal scalability law",
    compute_outcomes=compute_outcomes,
    bounds={
        "worker_count": {"low": 1, "high": 24, "step": 1},
        "thread_count": {"low": 1, "high": 32, "step": 1},
        "cache_mb": {"low": 16, "high": 2048, "log": True},
        "heap_mb": {"low": 128, "high": 2048, "log": True},
        "query_batch_size": {"values": [1, 2, 4, 8, 16], "log": True},
        "garbage_collector": {"values": ["parallel", "regional", "concurrent"]},
    },
    objective="throughput_rps",
    direction="max",
    constraints=("latency_ms <= 110", "memory_gb <= 12"),
    relative_noise={"throughput_rps": 0.02, "latency_ms": 0.04},
    budget=28,
    batch_size=7,
)
