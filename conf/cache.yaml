defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

cache: auto  # as in training
clear: false  # remove the cached features, and nothing else in that folder

hydra:
  run:
    dir: .
  output_subdir: null
  help:
    header: |
      Show the size of the feature cache, or clear it.
        lcl-cache [cache=DIR] [clear=true]
    footer: ""
