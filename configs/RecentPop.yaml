# recbole-dancer run --config_files configs/RecentPop.yaml --log clicks.csv
model: RecentPop
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}
half_life: 7d  # leave it out, and the log chooses
