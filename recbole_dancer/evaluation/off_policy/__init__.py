"""Off-policy evaluation: the click rate of a target policy, from logged impressions.

The *logging policy* made the log. The *incumbent* is that policy without its exploration. A row is
*fixed* if its propensity is 1, and otherwise *drawn*; it is *random* if both its item and its
position were drawn uniformly. `click_rate.ClickRateEvaluator` is the entry point.
"""
