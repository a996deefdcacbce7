# recbole-dancer run --config_files configs/Offsets.yaml --log ratings.csv
model: Offsets
prior_rows: 5       # how far each user's and item's mean is shrunk
