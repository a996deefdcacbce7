"""The metrics of ratings and of top-k lists, plain and corrected for selection bias."""
