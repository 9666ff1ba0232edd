"""The one exception that users are meant to read."""


class UserError(Exception):
    """Bad input or settings. The message is one sentence that names the file and the cause."""


def require_at_least(lowest: float, group: str, settings: object, *names: str) -> None:
    """Refuse settings of a config group that are below `lowest`."""
    for name in names:
        if getattr(settings, name) < lowest:
            raise UserError(f"{group}.{name}={getattr(settings, name)} is too small: the least is {lowest}.")
