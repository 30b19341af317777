"""How much more memory this process may use."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For the controller named in /proc/self/cgroup, which is "" in version 2: the files with the limit
# and the usage, and the entry of memory.stat for the file cache that can be reclaimed.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory() -> int:
    """Return the bytes left on the machine, or under a process or container limit if fewer."""
    import psutil

    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        import resource

        used = psutil.Process().memory_info()
        for kind, usage in (resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                free.append(limit - usage)
        free.extend(_free_in_cgroups())
    return max(0, int(min(free)))


def _free_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's control group, and of each parent."""
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_entry = _CGROUP_FILES[controller]
        group = PurePosixPath(name.lstrip("/"))
        for folder in (_CGROUP_ROOT / controller / each for each in (group, *group.parents)):
            try:
                limit, usage = (int((folder / x).read_text()) for x in (limit_file, usage_file))
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # The group is not visible here, or its limit is "max".
                continue
            yield limit - usage + int(stats.get(cache_entry, 0))
