"""What the linear learners see: tiles or a function's features, on a model, equations or an env."""
