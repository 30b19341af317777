"""The exact model of an env that has no transition table, found by enumerating its states.

Enumeration is a breadth-first search from the env's initial states (`search`). To expand a state,
the env is restored to it (`snapshots`, `simulator`), and each action is taken once for every way
in which the env's random draws can fall (`script`, `scripted_generator`). That gives the exact
distribution of the next state and reward (`distributions`). Continuous draws branch only when they
are compared or rounded (`symbolic`), rejected draws are summed as a series (`loops`), and other
generators are redirected to the script (`random_sources`). With `samples=`, draws are sampled.

The model is right only if the state is Markov, all randomness follows the script, and a
restored env behaves as the original did. An env that fails one of these checks is refused:

- `random_sources`: no other generator has been drawn from.
- `hidden_state`: a state has the same outcomes when the env's other attributes differ, late in a
  very long episode too.
- `untried_values`: without `state=`, an attribute with untried values is a counter, or is not read.
- `episode_checks`: the env's own episodes agree with the model, a restored env agrees with a
  replayed one, and nothing that is kept between episodes has an effect.

The checks have a budget, so they can miss a rare effect. `build` runs all of this in order.
"""
