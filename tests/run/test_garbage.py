"""A batch's memory is freed when its update ends.

Python's collector counts objects and not bytes, so tensors in a cycle would pile up for minutes.
"""

import gc

import numpy as np
import pytest
import torch

RUNS = {
    "plain": ("Walk-v0", {}),
    "threads and workers": ("Walk-v0", {"threads": 2, "workers": 2}),
    "constraint": ("Counter-v0", {"constraints": {"wear": 10}}),
    "action_value": ("Walk-v0", {"estimator": "action_value"}),
    "images, masks and memory": (
        "Recall-v0",
        {"env_kwargs": {"image": True, "masked": True}, "policy": {"memory": "gru"}},
    ),
    "vector": ("OnlyVector-v0", {"trust_region": {"curvature_fraction": 0.5}}),
}


@pytest.mark.parametrize(("env", "settings"), RUNS.values(), ids=RUNS)
def test_no_array_waits_for_the_collector(env, settings, fit):
    found = []

    def look(_):
        gc.set_debug(gc.DEBUG_SAVEALL if found else 0)
        gc.collect()
        gc.set_debug(0)
        held = gc.get_referents(*gc.garbage)
        sizes = [one.nbytes for one in held if isinstance(one, torch.Tensor | np.ndarray)]
        # SciPy's root finder leaves a cycle, with a number or two for each constraint.
        found.append(sum(size > 64 for size in sizes))
        gc.garbage.clear()

    every = {"evaluation": {"every": 128, "episodes": 1}, "checkpoint": {"every": 128}}
    gc.disable()
    try:
        fit(env, total_steps=3 * 128, callbacks=[look], **every, **settings)
    finally:
        gc.enable()
    assert len(found) >= 3
    assert not any(found)
