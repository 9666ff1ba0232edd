# The hardware for all stages, in Lightning's words.
accelerator: auto  # auto, cpu or gpu
devices: 1  # on each node: a number, a list of GPUs, or auto for all of them
num_nodes: 1
precision: auto  # bf16-mixed, 32-true, or auto: bf16 where the hardware has it
enable_progress_bar: true
