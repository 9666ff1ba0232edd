"""The time of everything else that users call, at a small size and a large one."""
