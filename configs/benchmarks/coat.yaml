# The field's usual protocol on Coat; docs/benchmarks/ratings.md has the table.
#   recbole-dancer compare --train train.csv --test test.csv --config_files configs/benchmarks/coat.yaml
model: ["MF:naive", "MF:dancer", IPS, SNIPS, DR-JL, MRDR, StableDR, NeuMF, BayesTMTF]
seeds: 5
test_is_random: true
threshold: {rating: 3}
eval_args: {mode: labeled}
metrics: [MSE, AUC, NDCG, Recall, LogLoss]
topk: [5]
valid_metric: SNIPSMSE

# Every model but BayesTMTF trains by Adam, and stops early on the validation rows.
solver: adam
model_settings:
  MF: &adam {train_batch_size: 256, epochs: 200, stopping_step: 5}
  IPS: *adam
  SNIPS: *adam
  DR-JL: *adam
  MRDR: *adam
  StableDR: *adam
  NeuMF: *adam
