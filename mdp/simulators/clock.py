"""The step at which an env truncates its episodes, whether or not it declares one."""

from mdp.simulators import refusals


class Clock:
    """A truncation that the state does not explain must come at one step in every episode."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._longest = 0

    def went_on(self, length: int) -> None:
        """An episode was still running after this many steps."""
        self._longest = max(self._longest, length)
        if self.limit is not None and length >= self.limit:
            raise self._uneven(self.limit)

    def cut(self, length: int) -> None:
        """An episode was truncated at this step, from a state where others were not."""
        if length <= self._longest:
            raise self._uneven(length)
        self.limit = length

    def _uneven(self, length: int) -> refusals.Mismatch:
        what = f"the env truncated one episode at step {length:,}, and not another"
        return refusals.hidden(what, [])
