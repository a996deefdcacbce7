# A stock RecBole model, trained and scored with weights.
model: BPR
debias: dancer
eval_args: {order: TO}
metrics: [Recall, NDCG, SNIPSRecall, SNIPSNDCG]
