eval_args: {split: {RS: [0.8, 0.1, 0.1]}, order: RO, group_by: user, mode: full}
metrics: [Recall, NDCG, Hit, MRR, SNIPSRecall, SNIPSNDCG]
