"""Time one trainer on one `Work`, given as JSON, and print the result as one JSON line."""

import argparse
import importlib
import json

from peers.work import UnsupportedError, Work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", help="a module of this package with a `time_work` function")
    parser.add_argument("work", type=json.loads)
    parser.add_argument("options", type=json.loads, help="keyword arguments for `time_work`")
    arguments = parser.parse_args()
    work = Work(**arguments.work)
    module = importlib.import_module(f"peers.{arguments.module}")
    try:
        seconds = module.time_work(work, **arguments.options)
    except UnsupportedError as error:
        print(json.dumps({"unsupported": str(error)}))
        return
    speed = work.steps / seconds
    print(json.dumps({"steps": work.steps, "train_seconds": seconds, "steps_per_second": speed}))


if __name__ == "__main__":
    main()
