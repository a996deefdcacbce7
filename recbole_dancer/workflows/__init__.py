"""One file or folder for each verb: the steps that it takes, and the result that it returns."""
