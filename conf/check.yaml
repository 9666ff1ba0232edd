defaults:
  - _self_
  - data: files
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null  # a folder for tags.csv and skipped.csv; null only prints the summary
overwrite: false  # replace the files of an earlier check in that folder
data:
  max_per_class: null  # accepted so that a training command can be checked as it is; it changes nothing that is read

hydra:
  run:
    dir: .
  output_subdir: null
  help:
    header: |
      Show what training would read, without loading a model.
        lcl-check data.path=PATH [data.split=train] [out=DIR]
    footer: ""
