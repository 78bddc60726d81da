# Q needs more updates than the larger batch allows.
batch_size: 2048
trust_region: {max_kl: 0.04, final_max_kl: 0.001}
# Long targets carry a fall back to the step that caused it.
action_value: {return_steps: 10, minibatches: 48}
# Some noise to the end keeps stumbles in the replay.
policy: {final_log_std: -1.2}
