"""Policies: the interface, tables, POMDP controllers, and the conversion of users' objects.

Every function that takes a policy passes it to `conversion.as_policy`. That returns a `Policy` in
the problem's own observations and actions, wrapped in an `adapter.AdaptedPolicy` if it needs to be.
"""
