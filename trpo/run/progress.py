"""What a batch's episodes add to a run's progress."""

from dataclasses import replace

import numpy as np

from trpo.environments.infos import signal_name
from trpo.environments.pools import REWARD
from trpo.rollout.episodes import Episodes, Outcome
from trpo.rollout.totals import Totals
from trpo.settings.schema import LENGTH, RETURN, Settings
from trpo.storage.checkpoint import Progress

RECENT_EPISODES, EPISODES_FOR_LENGTH = 100, 10
SOLVED, UNREWARDED = "the task is solved", "there was no reward to learn from"


def after_episodes(before: Progress, outcome: Outcome, finished: Totals) -> Progress:
    recent, signals = before.recent_totals, outcome.signals
    for name, values in finished.items():
        if latest := values[~np.isnan(values)][-RECENT_EPISODES:].tolist():
            recent[name] = (recent.get(name, []) + latest)[-RECENT_EPISODES:]
    return replace(
        before,
        steps=before.steps + outcome.steps,
        updates=before.updates + 1,
        recent_returns=recent.pop(RETURN),
        recent_metrics=recent,
        unseen_keys=[k for k in before.unseen_keys if np.isnan(signals[signal_name(k)]).all()],
        reward_scale=before.reward_scale.after(signals[REWARD], outcome.ended),
        ships_best=None,
    )


def reason_to_rest(settings: Settings, progress: Progress, outcome: Outcome) -> str | None:
    """Why the advantages would be the critic's noise alone, which standardising magnifies."""
    if settings.constraints:
        return None
    if settings.rest_when_solved and outcome.is_flawless:
        return SOLVED
    # While episodes still earn something, the critic carries that into a batch with no reward.
    earned = outcome.signals[REWARD].any() or any(progress.recent_returns[-settings.num_envs :])
    return UNREWARDED if settings.rest_without_reward and not earned else None


def episode_length(progress: Progress, episodes: Episodes, finished: Totals) -> float:
    """The mean length of the latest episodes, or of those under way if they are longer still."""
    latest = progress.recent_metrics.get(LENGTH, [1.0])[-EPISODES_FOR_LENGTH:]
    lengths = finished[LENGTH] if len(finished[LENGTH]) > len(latest) else latest
    # Long episodes are likelier to be under way, so on average they may seem twice as long.
    return float(max(np.mean(lengths), episodes.lengths.mean() / (1 + episodes.numbers.all())))
