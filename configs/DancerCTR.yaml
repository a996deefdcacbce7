# recbole-dancer run --config_files configs/DancerCTR.yaml --log impressions.csv
model: DancerCTR
topk: [10]  # of ClickRate, if the log has propensities
