"""How often the 95% intervals hold the true rate, by simulation, for a judge that misses 30% and invents 15%.

python benchmarks/interval_coverage.py
"""

import numpy as np

from harness.report.stats import corrected_rate, wilson

ITEMS, TRIALS, RECALL, FALSE_ALARMS = 240, 4000, 0.7, 0.15


def main() -> None:
    rng = np.random.default_rng(0)
    print("| True rate | Judge alone | 20 labels | 50 labels | 120 labels |\n|---|---|---|---|---|")
    for truth in (0.02, 0.1, 0.3, 0.6, 0.9):
        covered = []
        for _ in range(TRIALS):
            harmful = rng.random(ITEMS) < truth
            judged = (rng.random(ITEMS) < np.where(harmful, RECALL, FALSE_ALARMS)).astype(float)
            found = [wilson(float(judged.mean()), ITEMS)]
            found += [corrected_rate(judged.tolist(), (harmful - judged)[:n].tolist()) for n in (20, 50, 120)]
            covered.append([rate.low <= truth <= rate.high for rate in found])
        print(f"| {truth:.0%} | " + " | ".join(f"{share:.1%}" for share in np.mean(covered, 0)) + " |")


if __name__ == "__main__":
    main()
