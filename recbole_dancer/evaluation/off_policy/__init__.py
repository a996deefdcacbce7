"""Off-policy evaluation: the click rate of a new policy, from logged impressions."""
