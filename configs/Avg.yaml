# recbole-dancer run --config_files configs/Avg.yaml --log ratings.csv
model: Avg
debias: naive       # static or dancer make the means weighted
eval_args: {order: RO}  # the paper's random split; the default is by time
