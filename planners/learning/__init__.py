"""What the tabular, linear and prediction methods share.

`interaction` has the calls of the agent-environment loop, `q_table` the table of action values and
the rules that select an action from it, and `eligibility_traces` the traces of TD(lambda).
"""
