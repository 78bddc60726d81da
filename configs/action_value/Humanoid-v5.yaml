# Q alone learns slowly with 17 joints; an even mix with GAE does not.
action_value: {gae_share: 0.5, minibatches: 32, replay_size: 100_000}
trust_region: {final_max_kl: 0.015}
policy: {log_std: -0.4, final_log_std: -1.3}
