# recbole-dancer run --config_files configs/TMF.yaml --log ratings.csv
# But for the split, these are the defaults for ratings. docs/reference/settings.md explains every key.
model: TMF
debias: dancer      # naive, static, dancer or dr
eval_args: {order: RO}  # the paper's random split; the default is by time
solver: als         # or adam
embedding_size: 32
# Setting a key takes it out of --tune's search:
# reg_weight: 12.0
# weight_power: 0.25  # a row's weight is p ** -0.25; 1 gives the paper's Equation 8
