# recbole-dancer run --config_files configs/DancerRank.yaml --log clicks.csv
model: DancerRank
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}
repeatable: false  # true also offers what a user has had
