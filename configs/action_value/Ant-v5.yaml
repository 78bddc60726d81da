# Each step has 105 inputs to store.
action_value: {replay_size: 100_000, return_steps: 3}
# Noise costs control here. Less of it means a larger Hessian, and the damping grows with that.
policy: {log_std: -1.2, final_log_std: -2.2}
trust_region: {damping: 1.0}
# V shares the work with Q.
critic: {epochs: 3}
