"""The DANCER paper's three experiments (Huang, Oosterhuis and de Rijke, WSDM 2022).

study.py          `reproduce`, which runs the experiments. Start here.
observation.py    Table 1 (Section 7): predicting which cells are observed
ratings.py        Table 2 (Section 8): predicting logged ratings
simulated.py      Tables 3 and 4 (Section 9): learning from a log whose truth is known
methods.py        A row of a table, and how it is tuned
authors.py        The training settings that the authors published
tables.py         Means, significance, and the figures in published.csv
curves.py         The data behind the paper's figures
simulation/       Worlds with known truth: the paper's, and synthetic ones
"""
