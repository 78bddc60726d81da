# One action is a tiny part of a return this long, so Q gets long targets and a small share.
action_value: {return_steps: 50, gae_share: 0.8, minibatches: 32, replayed_states: 0}
