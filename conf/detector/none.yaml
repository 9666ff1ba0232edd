# Boxes only.
_target_: null
