# Each model's defaults for each task that it can do.
Avg: &average
  rating: {epochs: 1}
T-Avg: *average

MF: &factors
  rating: {debias: dancer, solver: als, embedding_size: 32, reg_weight: 12.0}
  ranking: {debias: dancer, solver: adam, embedding_size: 32, reg_weight: 0.7, loss_type: BPR}
TMF: *factors
TTF: *factors
TTF++: *factors
TMTF: *factors

# An epoch is one Gibbs sweep. The chain runs to its end, and is validated once, there.
# Given weights, it tempers them itself.
BayesTMTF:
  rating: {embedding_size: 10, epochs: 100, eval_step: 1000000, weight_power: 1.0}
