# A Box among the actions. The policy follows Q's slope, which a histogram and a slow target steady.
action_value: {bins: 51, target_rate: 0.02}
