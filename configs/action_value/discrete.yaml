# No Box among the actions. Q's mean over them is exact, so batches can be small.
batch_size: 256
action_value: {gae_share: 0.0, minibatches: 16, replayed_states: 768}
# Q learns only of actions that are still tried.
log_barrier: 0.02
trust_region: {max_kl: 0.02, final_max_kl: 0.01}
# Q's targets would credit a choice with the rewards of its repeats.
policy: {sticky_noise: 0.0}
