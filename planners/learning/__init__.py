"""What the tabular, linear and prediction methods share.

`interaction` has the calls of the agent-environment loop, and `runner` runs such a loop in blocks
of steps. `q_table` has the table of action values, `behavior` the policies that explore with it,
and `eligibility_traces` the traces of TD(lambda).
"""
