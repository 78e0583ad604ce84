"""Time sparsemdp against the fastest of QuantEcon and Storm on the corpus, by the method of `sparsemdp bench`.

    python -m benchmarks.corpus                         # The tuning split.
    python -m benchmarks.corpus held_out --repeat 3
    python -m benchmarks.corpus growth pig --scale 0.3 --solvers methods

With named methods among the solvers, `auto` is also compared with the fastest of them.
"""

import sys

from benchmarks.common import TOL, parse_options
from benchmarks.corpus import select_models
from benchmarks.corpus.report import print_report
from sparsemdp.bench.runner import BenchmarkConfig, run_benchmark
from sparsemdp.bench.solvers import SPARSEMDP, select_solvers


def main() -> None:
    options = parse_options(__doc__, models=[], scale=1.0, solvers=["quantecon", "storm"], limit=5.0, repeat=1)
    try:
        models = select_models(options.models)
        solver_names = select_solvers([SPARSEMDP, *options.solvers])
        # Only the fastest solver of each group matters, so a run stops as soon as it is slower than that.
        config = BenchmarkConfig(
            TOL, options.limit, timeout_factor=1, repeat_count=options.repeat, min_relative_timeout=0
        )
        report = print_report(
            run_benchmark(model.name, model.generate_pairs(options.scale), model.discount, solver_names, config)
            for model in models
        )
    except (ValueError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
    sys.exit(any(result.has_incorrect_method for result in report.results))


if __name__ == "__main__":
    main()
