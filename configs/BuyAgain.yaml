# recbole-dancer run --config_files configs/BuyAgain.yaml --log clicks.csv
model: BuyAgain
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}
repeatable: true
