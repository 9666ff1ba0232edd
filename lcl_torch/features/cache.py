"""The cache's folders are in `runtime.cache`, where `data` can reach them too."""

from lcl_torch.runtime.cache import cache_folder, check_room, clear_cache, describe_cache, in_units, store_folder

__all__ = ["cache_folder", "check_room", "clear_cache", "describe_cache", "in_units", "store_folder"]
