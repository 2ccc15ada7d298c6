# What `cumatrix doctor --python` knows of releases. docs/faults.md says which of them were run.
#
#   when       rules, of which one must match the installed packages
#   variables  patterns that the shell's variables must match
#   elsewhere  a program that must be first on PATH from another environment
faults:
  - level: problem
    when:
      - {pytorch-lightning: ">=1.8.0,<1.9.4"}
      - {lightning: ">=1.8.0,<1.9.4"}
      - {pytorch-lightning: ">=1.7.7,<1.8.0", torch: ">=1.13,<2"}
    variables: {CUDA_VISIBLE_DEVICES: "(GPU|MIG)-.*"}
    found: CUDA_VISIBLE_DEVICES holds UUIDs, which these releases misread, and say "No supported gpu backend found!".
    do: Upgrade Lightning to 1.9.4 or later, or name the GPUs by index.
    source: &no-backend https://github.com/Lightning-AI/pytorch-lightning/issues/15254
  - level: problem
    when: [{pytorch-lightning: ">=1.9.4,<2", torch: ">=1.13,<2"}]
    variables: {CUDA_VISIBLE_DEVICES: "MIG-.*"}
    found: Lightning leaves MIG UUIDs to torch, and torch 1.13 misreads them, so no GPU is found.
    do: Use torch 1.12.1.
    source: *no-backend
  - level: note
    when: [{pytorch-lightning: ">=1.7.0,<1.8.0", torch: "<1.13"}]
    variables: {PL_DISABLE_FORK: "0?"}
    found: Lightning 1.7 counts GPUs in a forked child, and finds none once anything has started the driver, as a
      notebook may have.
    do: Upgrade Lightning to 1.9.4 or later, or on 1.7.7 set PL_DISABLE_FORK=1.
    source: *no-backend
  - level: note
    when: [{pytorch-lightning: ">=1.8.0,<2", ipykernel: ">0"}]
    found: In a notebook Lightning forks its ranks, and they see no GPU if the driver was started first.
    do: Call nothing of CUDA before `fit`, not even torch.cuda.is_available().
    source: *no-backend
  - level: problem
    when: [{pytorch-lightning: ">=0.8.5,<0.10"}]
    variables: {CUDA_VISIBLE_DEVICES: "[1-9].*"}
    found: DDP takes the first entry of CUDA_VISIBLE_DEVICES for an ordinal, and dies of "invalid device ordinal".
    do: Upgrade Lightning to 1.0.4 or later.
    source: &ordinal https://github.com/Lightning-AI/pytorch-lightning/issues/2407
  - level: note
    when: [{pytorch-lightning: ">=0.10,<1.0.4"}]
    found: DDP hangs if it is given GPUs that don't start at 0, as in gpus=[2, 3].
    do: Upgrade Lightning to 1.0.4 or later, or choose the GPUs with CUDA_VISIBLE_DEVICES.
    source: *ordinal
  - level: problem
    when: [{ray: ">=1.11.1,<1.13.1"}]
    variables: {RAY_ADDRESS: "(?!auto$|local$)[^:]+"}
    found: RAY_ADDRESS has no port, which Ray 1.12 reports as "invalid literal for int()".
    do: Give the port, as in RAY_ADDRESS=HOST:6379.
    source: https://github.com/alpa-projects/alpa/issues/452
  - level: problem
    when: [{horovod: none}]
    elsewhere: horovodrun
    found: The horovodrun on PATH is another environment's, and this one has no Horovod. Workers that catch
      ImportError would each train alone, and exit 0.
    do: Install Horovod here, or start the workers with the launcher's own Python.
    source: &alone https://github.com/deepmodeling/deepmd-kit/issues/1774
  - level: note
    when: [{horovod: "==0.24.3"}]
    found: This release links NCCL statically by default. NCCL 2.12 then says "CUDA driver is a stub library" of a
      sound driver.
    do: If you see that, compile it with HOROVOD_NCCL_LINK=SHARED, or upgrade to 0.28.1.
    source: *alone
