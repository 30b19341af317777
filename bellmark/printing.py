"""Numbers, names and cells as people read them."""


def sized_name(n_states: int, kind: str) -> str:
    """A title for what has no name: "A 5-state model", or "An 11-state game"."""
    size = f"{n_states:,}"
    vowel = size.startswith("8") or size.split(",")[0] in ("11", "18")
    return f"{'An' if vowel else 'A'} {size}-state {kind}"
