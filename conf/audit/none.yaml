# Every tag is trusted.
_target_: null
