"""Planning in POMDPs: heuristic search value iteration (HSVI), and the QMDP baseline.

The optimal value V*(b) is a convex function of the belief b. `solve` keeps a lower and an upper
bound on it, and tightens both at the beliefs that matter most to the value at the start. Both hold
whenever the search stops, floating-point error included. A good order in which to read:

    solver: Sets up the bounds, runs trials until a limit is reached, and builds the solution.
    horizon: A horizon as a step in the state, and the length of the longest episode.
    hsvi: One trial. It descends the belief tree, and backs up the bounds as it returns.
    lower_bound: Alpha vectors. They start as the values of blind policies.
    upper_bound: The fast informed bound, tightened by interpolation between belief points.
    beliefs: Bayes' rule on sparse beliefs, and the hash table of belief nodes.
    blocks: The sets of states on which beliefs and alpha vectors are stored.
    search_state: The arrays that hold all of this, and the eviction of unused items.
    policy_extraction: From alpha vectors to a finite-state controller.
    solution: The result, and its bounds at any belief.
"""
