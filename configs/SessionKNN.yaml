# recbole-dancer run --config_files configs/SessionKNN.yaml --log clicks.csv
model: SessionKNN
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}  # or in its place, replay: true
neighbours: 200
