"""The methods behind `solve`. Each improves one shared `SolverState`; `portfolio` runs them."""
