# Q is slow to learn what causes a fall: it gets long targets, a smaller share and whole falls.
action_value: {return_steps: 10, minibatches: 48, gae_share: 0.7}
batch_size: 2048
# Learned, as with GAE: a schedule scored lower.
policy: {final_log_std: null}
