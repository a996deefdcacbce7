# What tuning tries, one key after another, each time around the best settings so far.
# `times` multiplies the best value. For factor models of ratings, reg_weight is in standard
# deviations of the ratings. Weighted runs also try every weight_power at the stage `power`.
als:
  - reg_weight: [3, 6, 12, 24, 48]
  - offset_reg_weight: [1.0, 3.0, 8.0]
  - power
  - reg_weight: {times: [0.7, 0.85, 1.2, 1.5]}

adam:
  - reg_weight: [3, 6, 12, 24]
  - learning_rate: [0.002, 0.005, 0.015]
  - offset_reg_weight: [3.0]
  - power
  - reg_weight: {times: [0.75, 1.4]}

factors_ranking:
  - reg_weight: [0.25, 0.5, 1.0, 2.0]
  - power

ItemKNN:
  - k: [30, 100, 300]
  - shrink: [0.0, 10.0, 50.0]

EASE:
  - reg_weight: [10.0, 50.0, 250.0, 1000.0, 4000.0]

LightGCN:
  - reg_weight: [1.0e-5, 1.0e-3, 1.0e-2]
  - learning_rate: [0.003, 0.01, 0.03]
  - power

# Any other stock model that trains by gradient descent.
gradient:
  - weight_decay: [0.0, 1.0e-6, 1.0e-5, 1.0e-4]
  - learning_rate: [0.001, 0.003, 0.01]
  - weight_decay: {times: [0.3, 3.0]}
  - power
