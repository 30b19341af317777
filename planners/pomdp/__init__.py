"""Planning where the state is hidden: a point-based search over beliefs, and QMDP."""
