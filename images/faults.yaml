# Faults whose cause and cure we know. The site, `cumatrix doctor` and docs/cures.md all read them from here.
#
# docs/reference/reports.md explains the keys, and docs/faults.md says which releases were run.
# Of faults with the same message, put the likeliest first.
faults:
  lightning-uuids:
    title: Lightning finds no GPU when they are named by UUID
    messages: &no-backend
      - No supported gpu backend found!
    clues: [CUDA_VISIBLE_DEVICES=GPU-, UUID, lightning_lite]
    cause: >-
      `CUDA_VISIBLE_DEVICES` holds UUIDs, such as `GPU-8f6d…`, as some schedulers and containers set it. Lightning 1.8
      and torch 1.13 each parse that variable themselves, and expect indexes.
    affects:
      - {pytorch-lightning: ">=1.8.0,<1.9.4"}
      - {lightning: ">=1.8.0,<1.9.4"}
      - {pytorch-lightning: ">=1.7.7,<1.8.0", torch: ">=1.13,<2"}
    cure: Upgrade Lightning to 1.9.4 or later, or name the GPUs by index, as in `CUDA_VISIBLE_DEVICES=0,1`.
    scenarios: [gpu-backend-uuid]
    source: &lightning-15254 https://github.com/Lightning-AI/pytorch-lightning/issues/15254
    doctor: {level: problem, variables: {CUDA_VISIBLE_DEVICES: "GPU-.*"}}

  lightning-forked-count:
    title: Lightning 1.7 finds no GPU once the driver has started
    messages: *no-backend
    clues: [CUDA driver initialization failed, notebook, jupyter, ipykernel, ipython]
    cause: >-
      Lightning 1.7 counts GPUs in a forked child. If anything has already started the driver, as an earlier cell of a
      notebook may have, the driver doesn't work in that child.
    affects: [{pytorch-lightning: ">=1.7.0,<1.8.0", torch: "<1.13"}]
    cure: Upgrade Lightning to 1.9.4 or later. On 1.7.7 you can set `PL_DISABLE_FORK=1` instead, but 1.7.0 doesn't read it.
    scenarios: [early-cuinit]
    source: *lightning-15254
    doctor: {level: note, variables: {PL_DISABLE_FORK: "0?"}}

  lightning-mig:
    title: Lightning finds no GPU on a MIG instance
    messages: *no-backend
    clues: [MIG, CUDA_VISIBLE_DEVICES=MIG-, MIG instance]
    cause: >-
      `CUDA_VISIBLE_DEVICES` holds the UUID of a MIG instance, such as `MIG-8f6d…`. Lightning 1.8 misreads it. Lightning
      1.9.4 leaves it to torch, and torch 1.13 misreads it too.
    affects:
      - {pytorch-lightning: ">=1.8.0,<1.9.4"}
      - {lightning: ">=1.8.0,<1.9.4"}
      - {pytorch-lightning: ">=1.7.7,<2", torch: ">=1.13,<2"}
    capability: "8.0"
    cure: >-
      Use Lightning 1.9.4 or later, and if you have torch 1.13, upgrade that to 2.0.1 or later. A MIG card needs a build
      for CUDA 11 or later.
    scenarios: [one-mig-instance]
    source: *lightning-15254
    doctor: {level: problem, variables: {CUDA_VISIBLE_DEVICES: "MIG-.*"}}

  forked-ranks:
    title: Ranks that are forked in a notebook can't use CUDA
    messages:
      - Cannot re-initialize CUDA in forked subprocess
      - ProcessGroupNCCL is only supported with GPUs, no GPUs found!
      - can't create new processes if CUDA is already initialized
    clues: [ddp_notebook, ddp_fork, lightning]
    cause: >-
      In a notebook Lightning forks its ranks, and a driver that has started doesn't survive a fork. Even
      `torch.cuda.is_available()` starts it.
    affects: [{pytorch-lightning: ">=1.8.0,<2"}]
    cure: >-
      Restart the kernel, and call nothing of CUDA before `fit`. Or train from a script, with `strategy="ddp_spawn"`.
    scenarios: [cuinit-fork, available-fork]
    source: *lightning-15254
    doctor: {level: note, when: [{pytorch-lightning: ">=1.8.0,<2", ipykernel: ">0"}]}

  ddp-visible-devices:
    title: DDP takes the wrong GPU when CUDA_VISIBLE_DEVICES doesn't start at 0
    messages: [invalid device ordinal]
    clues: [CUDA_VISIBLE_DEVICES, Slurm]
    cause: >-
      With `CUDA_VISIBLE_DEVICES=2,3`, as Slurm may set it, CUDA calls those GPUs 0 and 1. Lightning's DDP takes the
      variable's first entry for a device's number, and asks for device 2.
    affects: [{pytorch-lightning: ">=0.8.5,<0.10"}]
    cure: Upgrade Lightning to 1.0.4 or later. Lightning 1.0 can't train on torch 1.13, so keep a torch of its time.
    no-cure: &cannot-train [{pytorch-lightning: "<1.1", torch: ">=1.13"}]
    scenarios: [visible-2-3]
    source: &lightning-2407 https://github.com/Lightning-AI/pytorch-lightning/issues/2407
    doctor: {level: problem, variables: {CUDA_VISIBLE_DEVICES: "[1-9].*"}}

  ddp-chosen-devices:
    title: DDP fails or hangs on chosen GPUs that don't start at 0
    messages: [invalid device ordinal, rank 3 is out of range]
    clues: [hangs]
    cause: >-
      With `gpus=[2, 3]`, the second process takes its GPU's index, 3, for its rank and its device. It fails, and rank 0
      waits for it for ever.
    affects: [{pytorch-lightning: ">=0.10,<1.0.4"}]
    cure: >-
      Choose the GPUs with `CUDA_VISIBLE_DEVICES` and pass `gpus=2`, or upgrade Lightning to 1.0.4 or later. Lightning
      1.0 can't train on torch 1.13, so keep a torch of its time.
    no-cure: *cannot-train
    scenarios: [chosen-2-3]
    source: *lightning-2407
    doctor: {level: note}

  device-order:
    title: An index means one GPU to CUDA, and another to nvidia-smi
    messages: [the wrong GPU is used]
    clues: [CUDA_DEVICE_ORDER, nvidia-smi]
    cause: On a machine with two kinds of GPU, CUDA counts the fastest first, while `nvidia-smi` counts by PCI bus.
    cure: Set `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    scenarios: [default-order]
    source: *lightning-2407

  link-stub:
    title: NVIDIA's link stub is loaded in place of the driver
    messages:
      - CUDA driver is a stub library
      - "failed call to cuInit: UNKNOWN ERROR (34)"
      - CUDA_ERROR_STUB_LIBRARY
      - No visible GPU devices
      - No GPU/TPU found, falling back to CPU
    clues: [stub, stubs, Error 34]
    cause: >-
      The toolkit has a `libcuda.so` that is only for linking. If it loads in the driver's place, every call gives error
      34, and JAX, torch and NCCL find no GPU, though Ray still counts one. With another error number, or none, your
      cause may be another: JAX says the same with no driver at all.
    cure: Take the `stubs` folder off `LD_LIBRARY_PATH`, or unload the module that put it there.
    scenarios: [jax-stub, torch-stub, shadowed, nccl-stub]
    source: &alpa-452 https://github.com/alpa-projects/alpa/issues/452

  ray-address:
    title: Ray rejects an address that has no port
    messages: ["invalid literal for int() with base 10"]
    clues: [ray, RAY_ADDRESS]
    cause: Ray splits the address at a colon that isn't there, and reads the host as a port.
    affects: [{ray: ">=1.11.1,<1.13"}]
    cure: Give the port, as in `RAY_ADDRESS=HOST:6379`. Ray 1.13 needs it too, but says so.
    scenarios: [ray-address]
    source: *alpa-452
    doctor:
      level: problem
      when: [{ray: ">=1.11.1,<1.13.1"}]
      variables: {RAY_ADDRESS: "(?!auto$|local$)[^:]+"}

  windows-rendezvous:
    title: DDP can't start on Windows
    messages: ["No rendezvous handler for env://"]
    clues: [Windows, rendezvous.py]
    cause: torch 1.7 registers its handler for `env://` everywhere except on Windows.
    affects: [{torch: "1.7", platform: win-64}]
    cure: Upgrade torch to 1.8.0 or later.
    scenarios: [ddp-cpu]
    source: https://github.com/Lightning-AI/pytorch-lightning/issues/5358

  horovod-serial:
    title: Horovod's workers each train alone
    messages:
      - Switch to serial execution due to lack of horovod module
      - Extension horovod.tensorflow has not been built
      - Extension horovod.torch has not been built
    clues: [horovod, horovodrun, deepmd]
    cause: >-
      The workers can't import Horovod: they run in another environment than `horovodrun`, or Horovod was built without
      their framework. A program that catches the `ImportError` then trains separate copies, and exits 0.
    cure: >-
      Install Horovod in the workers' own environment. Build it with `HOROVOD_WITH_TENSORFLOW=1`, or
      `HOROVOD_WITH_PYTORCH=1`, so that an extension that doesn't compile fails the install.
    scenarios: [dp-absent, dp-train]
    source: &deepmd-1774 https://github.com/deepmodeling/deepmd-kit/issues/1774
    doctor: {level: problem, when: [{horovod: none}], elsewhere: horovodrun}

  static-nccl:
    title: Under Horovod, a static NCCL calls a sound driver a stub
    messages:
      - CUDA driver is a stub library
      - "ncclCommInitRank failed: unhandled cuda error"
    clues: [horovod, horovodrun, deepmd, stub]
    cause: >-
      Horovod 0.24.3 links NCCL statically by default. A static NCCL 2.12 has a placeholder for
      `cudaGetDriverEntryPoint`, which hides the real function, and so NCCL concludes that the driver is a stub.
    affects: [{horovod: "==0.24.3"}]
    cure: Compile Horovod again with `HOROVOD_NCCL_LINK=SHARED`, or upgrade it to 0.28.1.
    source: *deepmd-1774
    doctor: {level: note}

  second-node:
    title: DDP fails on the second node
    messages: [assert self.global_rank == 0]
    clues: [_call_children_scripts, num_nodes]
    cause: >-
      The first process on each node starts that node's other ranks, and first checks that its global rank is 0. That
      holds only on the first node.
    affects: [{pytorch-lightning: ">=1.2.8,<1.3"}]
    cure: Upgrade Lightning to 1.3.0 or later, or go back to 1.2.7.
    scenarios: [second-node]
    source: https://github.com/Lightning-AI/pytorch-lightning/issues/7060

  horovod-cxx-standard:
    title: Horovod doesn't compile against a recent torch
    messages:
      - or later compatible compiler is required to use
      - You need C++17 to compile PyTorch
      - "'is_enum_v' is not a member of 'std'"
    clues: [horovod]
    cause: Horovod 0.28.1 asks the compiler for C++14, and torch's headers need a later standard.
    affects: [{horovod: "==0.28.1", torch: ">=2.1"}]
    cure: >-
      Compile it against an older torch, such as 1.13.1. On a recent one, use torch's own `DistributedDataParallel`.
    scenarios: [build]
    source: https://github.com/horovod/horovod/issues/3996
