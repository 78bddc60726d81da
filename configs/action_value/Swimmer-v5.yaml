# One action is a tiny part of a return this long, so Q gets long targets and a small share.
# The rest undoes the wider networks and the histogram, which these values were not tuned for.
action_value:
  return_steps: 50
  gae_share: 0.8
  minibatches: 32
  replayed_states: 0
  hidden_sizes: [128, 128]
  bins: null
  target_rate: 0.05
policy: {hidden_sizes: [64, 64], activation: tanh}
