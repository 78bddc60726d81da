# Real actions, and random play terminates no episode. With no failure to trace back, Q does best
# alone, on many steps that replayed states hold steady, and with wide noise to learn from.
batch_size: 512
policy: {hidden_sizes: [128, 128], activation: relu, log_std: 0.0, final_log_std: -1.2}
action_value:
  {hidden_sizes: [256, 256], gae_share: 0.0, minibatches: 64, replayed_states: 1536, return_steps: 3}
# Q's slope has little noise, so steps can be long to the end.
trust_region: {max_kl: 0.08, final_max_kl: 0.04}
# V only sets the scale of the surrogate and of Q.
critic: {epochs: 2, minibatch_size: 256}
