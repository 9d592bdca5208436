# The diagnostic alone, on one GPU or the CPU. No Ray, no download.
device: auto  # cuda where there is one, else cpu
seeds: [42, 43, 44]
out: null  # null: runs/smoke_<device>.json
diagnostic:
  responses: 8
  length: 32
  vocab: 1024
  top_k: 100
  coverage: 0.5
  learning_rate: 0.1
  tolerance: 1e-5
hydra:
  run:
    dir: .
  output_subdir: null
  job_logging:
    root:
      handlers: [console]
    handlers:
      console:
        level: WARNING
      file:
        delay: true
