# No dashboard: nothing leaves the machine.
_target_: null
