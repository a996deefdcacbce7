# recbole-dancer run --config_files configs/ExposureMF.yaml --log clicks.csv
model: ExposureMF
eval_args: {split: {TS: [0.8, 0.1, 0.1]}}
debias: dancer  # or naive, or static
forecast_power: 1.0
