embedding_size: 2
epochs: 10
model: BayesTMTF
task: rating
debias: naive
seed: 2020
eval_args:
  split:
    RS: [0.8, 0.1, 0.1]
  order: RO
  group_by: user
  mode: {valid: labeled, test: labeled}
metrics: [MSE, RMSE, MAE, ACC, IPSMSE, SNIPSMSE, SNIPSMAE, SNIPSACC, UserSNIPSMSE]
valid_metric: MSE
age_unit: year
age_bins: [0, 1, 2, 3, 4, 5, 6]
eval_propensity_model: SmoothPop
