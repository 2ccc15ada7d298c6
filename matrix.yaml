version: 1
python: 3.8
as-of: 2023-04-30
requires: [setuptools]     # Lightning 1.7 imports pkg_resources without declaring it.
torch-from: conda-forge    # So that this file runs wherever PyPI and conda-forge can be reached.

scenarios:
  gpu-backend:             # The control: the same script, with the GPUs named by index.
    script: scenarios/gpu_backend.py
    gpus: 2
    timeout: 180

  gpu-backend-uuid:
    script: scenarios/gpu_backend.py
    gpus: {count: 2, by: uuid}
    timeout: 180
    source: https://github.com/Lightning-AI/pytorch-lightning/issues/15254
    symptom: No supported gpu backend found!
    known-bad:
      - {pytorch-lightning: ">=1.8.0,<1.9.4"}
      - {pytorch-lightning: ">=1.7.7,<1.8.0", torch: ">=1.13,<2"}   # torch 1.13 misreads UUIDs itself.

  early-cuinit:
    script: scenarios/early_cuinit.py
    gpus: 2
    timeout: 180
    source: https://github.com/Lightning-AI/pytorch-lightning/issues/15254
    symptom: No supported gpu backend found!
    known-bad:
      - {pytorch-lightning: ">=1.7.0,<1.8.0", torch: "<1.13"}

  ddp-train:
    script: scenarios/ddp_train.py
    gpus: {count: 2, kernels: true}
    timeout: 600

suites:
  lightning:
    matrix:
      cuda: [cu113, cu116, cu117]
      torch: [1.11.0, 1.13.1]
      pytorch-lightning: [1.7.7, 1.8.6, 1.9.5]
      exclude:             # No release of torch has a build for all three.
        - {cuda: [cu113, cu116], torch: 1.13.1}
        - {cuda: cu117, torch: 1.11.0}

  lightning-cu102:         # The torch release of the report's second user, as PyPI builds it.
    default: false
    matrix:
      cuda: [cu102]
      torch: [1.12.1]
      pytorch-lightning: [1.6.5, 1.7.7, 1.8.6, 1.9.3, 1.9.4]
