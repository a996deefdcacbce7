# A stock RecBole model, with exposure taken out in training and a forecast of it added to lists.
model: BPR
debias: dancer
eval_args: {order: TO}
metrics: [Recall, NDCG, SNIPSRecall, SNIPSNDCG]
