"""Our own time and memory for each result, on scenarios that do next to nothing."""

import json
import sys

from bench.measuring import CUMATRIX, ENV, KEPT, WORKERS, Command, Targets, bare, measure, row, workplace
from bench.peers import results

ROUNDS = 3
RELEASES = ["1.7.3", "1.8.0", "1.9.0", "1.10.0", "1.11.0", "1.12.0", "1.13.0", "1.14.0", "1.15.0", "1.16.0"]


def main() -> int:
    cache, targets, own = KEPT / "cumatrix", Targets(), {}
    env = ENV | {"CUMATRIX_CACHE": str(cache)}
    ours = [CUMATRIX, "run", "--runtime=local", f"-j{WORKERS}", "--fresh"]
    for count in (100, 1000):
        with workplace() as folder:
            (folder / "s.py").write_text("import six\n")
            scenarios = {f"s{number}": {"script": "s.py"} for number in range(count // len(RELEASES))}
            keys = {"python": "3.8", "matrix": {"six": RELEASES}, "scenarios": scenarios}
            (folder / "matrix.yaml").write_text(json.dumps(keys))
            measure(ours, folder, env)
            floor: list[Command] = [
                [cache / "environments" / each["environment"] / "bin/python", "-B", "s.py"] for each in results(folder)
            ]
            rounds = [(measure(ours, folder, env), bare(floor, folder, {})) for _ in range(ROUNDS)]
            whole = row(f"{count} results: cumatrix --fresh", [each for each, _ in rounds])
            own[count] = (whole - row(f"{count} results: the floor", [each for _, each in rounds])) / count * 1000
            targets.hold(f"{count} results, ms that we add for each", own[count], 30)
            targets.hold(f"{count} results, MB of memory", max(each.memory for each, _ in rounds), 300)
    targets.hold("our time for each of 1,000, over that for each of 100", own[1000] / own[100], 1.1)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
