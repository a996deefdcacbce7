# recbole-dancer run --config_files configs/Avg.yaml --log ratings.csv
model: Avg
debias: naive       # static or dancer make the means weighted
