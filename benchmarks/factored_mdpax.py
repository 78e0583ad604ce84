"""One solve by mdpax, for `benchmarks.factored --mdpax`. It runs in mdpax's own environment, without sparsemdp.

It prints the seconds, and the mean order over all states, which does not depend on their numbering.
The time includes construction and compilation, but not the imports.
"""

import json
import sys
import time

import jax
from mdpax import problems, solvers


def main():
    problem_name, problem_options, solver_name, solver_options = json.loads(sys.argv[1])
    jax.config.update("jax_enable_x64", True)
    jax.numpy.zeros(1).block_until_ready()
    start = time.perf_counter()
    problem = getattr(problems, problem_name)(**problem_options)
    solution = getattr(solvers, solver_name)(problem, verbose=0, **solver_options).solve()
    mean_order = float(solution.policy.mean())
    print(json.dumps([time.perf_counter() - start, mean_order]))


if __name__ == "__main__":
    main()
