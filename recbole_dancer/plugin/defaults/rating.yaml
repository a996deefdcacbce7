eval_args: {split: {RS: [0.8, 0.1, 0.1]}, order: RO, group_by: user, mode: labeled}
train_neg_sample_args: ~
metrics: [MSE, RMSE, MAE, ACC, IPSMSE, SNIPSMSE, SNIPSMAE, SNIPSACC, UserSNIPSMSE]
eval_batch_size: 65536
