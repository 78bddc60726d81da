# Random play terminates no episode. With no failure to trace back, Q does best alone, on many
# small steps that replayed states hold steady, and with wide noise to learn from.
batch_size: 512
policy: {log_std: 0.0, final_log_std: -1.2}
action_value: {gae_share: 0.0, minibatches: 64, replayed_states: 1536, return_steps: 3}
trust_region: {final_max_kl: 0.01}
# V only sets the surrogate's scale.
critic: {epochs: 2, minibatch_size: 256}
