# recbole-dancer run --config_files configs/SequentialRules.yaml --log clicks.csv
model: SequentialRules
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}  # or in its place, replay: true
step_weight: 0.7
