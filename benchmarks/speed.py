"""Race robustcvx against its peers, and check that it reaches their optimum.

python -m benchmarks.speed [GROUP ...]
"""

import sys

from benchmarks.races import GROUPS
from benchmarks.timing import timed


def shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def main(names):
    print("| job | robustcvx | fastest peer | ratio | target |\n| --- | --- | --- | --- | --- |")
    known, is_wrong = {}, False
    for group in (group for group in GROUPS if not names or group.__name__ in names):
        for race in group():
            race.ours()
            seconds, answer = timed(race.ours, 3)
            known = {peer: known[peer] if peer in known else peer() for peer in race.peers.values()}
            finished = {name: known[peer] for name, peer in race.peers.items() if known[peer]}
            if not finished:
                print(f"| {race.label} | {shown(seconds)} | none finished | | |", flush=True)
                continue
            name = min(finished, key=lambda name: finished[name][0])
            best = min(race.objective(coef) for _, coef in finished.values())
            excess, ratio = race.objective(answer) / best - 1, finished[name][0] / seconds
            verdict = f"{race.target:.3g}×" if race.target else ""
            verdict += ", missed" * bool(race.target and ratio < race.target)
            if not excess <= race.tolerance:
                is_wrong, verdict = True, f"{verdict} WRONG by {excess:.1e}"
            peer, rounded = f"{name}, {shown(finished[name][0])}", float(f"{ratio:.3g}")
            print(
                f"| {race.label} | {shown(seconds)} | {peer} | {rounded:,g}× | {verdict} |",
                flush=True,
            )
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
