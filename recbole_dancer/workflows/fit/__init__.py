"""`fit`: train one model on the whole log, with nothing held out."""
