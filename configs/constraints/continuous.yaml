# Constraints, with a Box among the actions.
# Small last steps settle the policy on its limit.
trust_region: {final_max_kl: 0.0005}
# Noise may itself be what costs, so it falls. With less than this, a walker stops learning to recover.
policy: {min_log_std: null, final_min_log_std: null, final_max_log_std: -2.5}
