# recbole-dancer run --config_files configs/iALS.yaml --log clicks.csv
model: iALS
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}
embedding_size: 32
reg_weight: 30
alpha: 5
