# recbole-dancer run --config_files configs/BayesTMTF.yaml --log ratings.csv
model: BayesTMTF
debias: naive       # or dancer; it tempers the weights itself
embedding_size: 10
epochs: 100         # Gibbs sweeps
