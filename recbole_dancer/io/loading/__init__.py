"""From the rows that were read to a split log: cleaning, filters, ages and the split."""
