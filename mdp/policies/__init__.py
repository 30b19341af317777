"""The Policy interface, tabular policies, controllers, and conversion of users' objects."""
