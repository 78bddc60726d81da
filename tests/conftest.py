import pytest
import tasks  # noqa: F401  (registers the environments)
import torch
from hypothesis import HealthCheck, settings
from support import SMALL

import trpo

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def fit():
    """`trpo.fit`, small and with no evaluation unless told otherwise."""

    def small_fit(env, **settings):
        return trpo.fit(
            env, **SMALL | {"total_steps": 512, "evaluation": {"episodes": 0}} | settings
        )

    return small_fit
