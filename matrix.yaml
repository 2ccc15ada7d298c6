# docs/faults.md says what each scenario shows, and why.
version: 1
python: 3.8
as-of: 2023-06-30          # After Horovod 0.28.1, and before torchmetrics 1.0, which breaks Lightning 1.7.
requires: [setuptools]     # Lightning 1.7 imports pkg_resources without declaring it.
torch-from: conda-forge    # So that this file runs wherever PyPI and conda-forge can be reached.

suites:
  # Lightning finds no GPU, while torch does.

  lightning:
    matrix:
      cuda: [cu113, cu116, cu117]
      torch: [1.11.0, 1.13.1]
      pytorch-lightning: [1.7.7, 1.8.6, 1.9.5]
      exclude: &no-such-torch   # No release of torch has a build for all three.
        - {cuda: [cu113, cu116], torch: 1.13.1}
        - {cuda: cu117, torch: 1.11.0}
    scenarios:
      gpu-backend: &by-index
        description: Lightning should find two GPUs that CUDA_VISIBLE_DEVICES names by index. This is the control.
        script: scenarios/gpu_backend.py
        gpus: 2
        timeout: 180
      gpu-backend-uuid: &by-uuid
        <<: *by-index
        description: Lightning should find two GPUs that CUDA_VISIBLE_DEVICES names by UUID, as some schedulers do.
        stand-in: The report names no cause, so the UUIDs are our guess at the reporter's setup.
        gpus: {count: 2, by: uuid}
        source: &lightning-15254 https://github.com/Lightning-AI/pytorch-lightning/issues/15254
        symptom: No supported gpu backend found!
        known-bad:
          - {pytorch-lightning: ">=1.8.0,<1.9.4"}
          - {pytorch-lightning: ">=1.7.7,<1.8.0", torch: ">=1.13,<2"}   # torch 1.13 misreads UUIDs itself.
      early-cuinit: &early-cuinit
        description: Lightning should find two GPUs after something else in the process has started the CUDA driver.
        stand-in: A script that calls cuInit stands in for the reporter's notebook.
        script: scenarios/early_cuinit.py
        gpus: 2
        timeout: 180
        source: *lightning-15254
        symptom: No supported gpu backend found!
        known-bad: [{pytorch-lightning: ">=1.7.0,<1.8.0", torch: "<1.13"}]
      ddp-train: &ddp-train
        description: >-
          Lightning should train with DDP on two GPUs, over NCCL. The loss must fall, and the ranks' weights must agree.
        script: scenarios/ddp_train.py
        gpus: 2

  lightning-cu102:              # The torch release of the report's second user, as PyPI builds it.
    default: false
    matrix:
      cuda: [cu102]
      torch: [1.12.1]
      pytorch-lightning: [1.6.5, 1.7.0, 1.7.7, 1.8.0, 1.8.6, 1.9.3, 1.9.4]
    scenarios:
      gpu-backend: *by-index
      gpu-backend-uuid: *by-uuid
      early-cuinit: *early-cuinit
      no-fork:                  # Lightning 1.7.0 doesn't read this variable.
        <<: *early-cuinit
        description: >-
          With PL_DISABLE_FORK=1, Lightning should find two GPUs after the driver has started. This is the cure for
          early-cuinit.
        env: {PL_DISABLE_FORK: 1}
        when: {pytorch-lightning: 1.7.7}
        known-bad: []

  lightning-mig:
    default: false
    matrix:
      include:                  # CUDA 10.2 has no kernels for a MIG card, so those cells only place the fault.
        - {cuda: cu102, torch: 1.12.1, pytorch-lightning: [1.7.7, 1.8.0, 1.9.3, 1.9.4]}
        - {cuda: cu116, torch: 1.11.0, pytorch-lightning: [1.7.7, 1.8.6, 1.9.5]}
        - {cuda: cu117, torch: 1.13.1, pytorch-lightning: [1.7.7, 1.9.3, 1.9.4, 1.9.5]}
        - {cuda: cu117, torch: 2.0.1, pytorch-lightning: [1.9.5, 2.0.4]}
    scenarios:
      one-gpu:
        <<: *by-index
        description: Lightning should find one whole GPU that is named by index. This is the control.
        args: 1
        gpus: 1
      one-mig-instance: &by-mig   # One, because a driver before 570 shows a process no more.
        <<: *by-uuid
        description: Lightning should find one MIG instance that CUDA_VISIBLE_DEVICES names by its UUID.
        stand-in: The report names no cause, so the MIG instance is our guess at the reporter's setup.
        args: 1
        gpus: {count: 1, by: mig}
        known-bad:
          - {pytorch-lightning: ">=1.8.0,<1.9.4"}
          - {pytorch-lightning: ">=1.7.7,<2", torch: ">=1.13,<2"}

  lightning-notebook:
    default: false
    matrix:
      cuda: [cu102]
      torch: [1.12.1]
      pytorch-lightning: [1.8.0, 1.8.6, 1.9.5]
    scenarios:
      fork: &fork
        description: >-
          With ddp_notebook, two forked ranks should train on a GPU each, if nothing has touched CUDA before the fork.
          This is the control.
        stand-in: A script stands in for the reporter's notebook.
        script: scenarios/forked_ranks.py
        args: [ddp_notebook, nothing]
        env: &loopback {GLOO_SOCKET_IFNAME: lo, NCCL_SOCKET_IFNAME: lo}
        gpus: 2
        timeout: 180
        source: *lightning-15254
      cuinit-fork:
        <<: *fork
        description: With ddp_notebook, two forked ranks should train after a call of cuInit has started the driver.
        args: [ddp_notebook, cuInit]
        symptom: ProcessGroupNCCL is only supported with GPUs
        known-bad: [{pytorch-lightning: ">=1.8.0,<2"}]
      available-fork:
        <<: *fork
        description: With ddp_notebook, two forked ranks should train after a call of torch.cuda.is_available().
        args: [ddp_notebook, is_available]
        symptom: Cannot re-initialize CUDA in forked subprocess
        known-bad: [{pytorch-lightning: ">=1.8.0,<2"}]
      cuinit-spawn:
        <<: *fork
        description: >-
          With ddp_spawn, two new processes should train after a call of cuInit. This is a cure for cuinit-fork.
        args: [ddp_spawn, cuInit]

  # DDP takes the wrong GPUs.

  lightning-ddp:
    default: false
    as-of: 2022-12-17           # After torch 1.13.1, and before numpy 1.24 dropped aliases of that time.
    requires: [protobuf<4]      # Lightning 0.9 pins a TensorBoard that doesn't import with 4.
    matrix:
      cuda: [cu117]
      torch: [1.13.1]
      pytorch-lightning: &around-1-0 [0.8.5, 0.9.0, 0.10.0, 1.0.3, 1.0.4]
    scenarios:
      visible-2-3: &visible-2-3
        description: With CUDA_VISIBLE_DEVICES=2,3 and gpus=2, DDP's two ranks should end on GPUs 2 and 3 of four.
        stand-in: torch 1.13.1 stands in for the report's older torch, and a variable for Slurm's grant of GPUs.
        script: scenarios/ddp_devices.py
        env: *loopback
        gpus: {count: 4, visible: [2, 3]}
        timeout: 45
        source: &lightning-2407 https://github.com/Lightning-AI/pytorch-lightning/issues/2407
        symptom: invalid device ordinal
        known-bad: [{pytorch-lightning: ">=0.8.5,<0.10"}]
      chosen-2-3: &chosen-2-3   # Where it fails, rank 0 waits until the timeout.
        <<: *visible-2-3
        description: With all four GPUs visible and gpus=[2, 3], DDP's two ranks should end on GPUs 2 and 3.
        stand-in: torch 1.13.1 stands in for the report's older torch.
        args: "2,3"
        gpus: {count: 4, by: unset}
        symptom: invalid device ordinal
        known-bad: [{pytorch-lightning: ">=0.10,<1.0.4"}]

  lightning-ddp-gloo:           # A torch of the report's time, under which simulated GPUs don't compute.
    default: false
    as-of: 2020-10-31
    matrix: {cuda: [cu102], torch: [1.6.0], pytorch-lightning: *around-1-0}
    scenarios:
      visible-2-3:
        <<: *visible-2-3
        description: >-
          With CUDA_VISIBLE_DEVICES=2,3 and gpus=2, DDP's two ranks should choose GPUs 2 and 3 of four. They stop before
          the model moves there.
        stand-in: Gloo stands in for NCCL, and a variable for Slurm's grant of GPUs.
        script: scenarios/ddp_devices_gloo.py
      chosen-2-3:
        <<: *chosen-2-3
        description: >-
          With all four GPUs visible and gpus=[2, 3], DDP's two ranks should choose GPUs 2 and 3. They stop before the
          model moves there.
        stand-in: Gloo stands in for NCCL.
        script: scenarios/ddp_devices_gloo.py
        symptom: rank 3 is out of range

  device-order:
    default: false
    matrix: &cu117 {cuda: [cu117], torch: [1.13.1]}
    scenarios:
      pci-order: &pci-order
        description: >-
          With CUDA_DEVICE_ORDER=PCI_BUS_ID, an index should mean the same GPU to torch as to nvidia-smi, on a machine
          with two kinds of GPU. This is the cure for default-order.
        script: scenarios/device_order.py
        env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
        gpus: {count: 2, by: unset, mixed: true}
        timeout: 180
        source: *lightning-2407
      default-order:
        <<: *pci-order
        description: >-
          In CUDA's default order, an index should mean the same GPU to torch as to nvidia-smi, on a machine with two
          kinds of GPU.
        stand-in: CUDA_DEVICE_ORDER=FASTEST_FIRST stands in for leaving that variable unset.
        env: {CUDA_DEVICE_ORDER: FASTEST_FIRST}
        symptom: the wrong GPU is used
        known-bad: [{}]

  # A stub is loaded for the driver, and an address has no port.

  jax-stub:                     # The plugin gets as far as the driver without NVIDIA's wheels, which are large.
    default: false
    python: 3.11
    as-of: 2024-06-30
    requires: [jax-cuda12-plugin==0.4.30]
    matrix: {jax: [0.4.30]}
    scenarios:
      jax-stub:
        description: JAX should find a GPU and compute on it. Here NVIDIA's link stub is loaded in place of the driver.
        stand-in: JAX 0.4.30 stands in for the report's 0.3.5.
        script: scenarios/jax_devices.py
        env: &jax-offline {TPU_SKIP_MDS_QUERY: 1}
        gpus: {driver: stub}
        timeout: 180
        source: &alpa-452 https://github.com/alpa-projects/alpa/issues/452
        symptom: (34)
        known-bad: [{}]

  jax:
    default: false
    python: 3.11
    as-of: 2024-06-30
    requires: ["jax[cuda12]"]
    matrix: {jax: [0.4.30]}
    scenarios:
      jax-driver:
        description: JAX should find a GPU and compute on it, with a working driver. This is the control for jax-stub.
        stand-in: JAX 0.4.30 stands in for the report's 0.3.5.
        script: scenarios/jax_devices.py
        env: *jax-offline
        gpus: {kernels: true}
        source: *alpa-452

  torch-stub:
    default: false
    matrix: *cu117
    scenarios:
      torch-driver: &torch-driver
        description: torch should find a GPU, with a working driver. This is the control.
        stand-in: torch stands in for the report's JAX.
        script: scenarios/torch_driver.py
        gpus: 1
        timeout: 180
        source: *alpa-452
      torch-stub:
        <<: *torch-driver
        description: torch should find a GPU. Here NVIDIA's link stub is loaded in place of the driver.
        gpus: {driver: stub}
        symptom: Error 34
        known-bad: [{}]

  ray-jax:
    default: false
    python: 3.9                 # The only one that has both this Ray and JAX's plugin.
    as-of: 2024-06-30
    requires: [jax-cuda12-plugin==0.4.30, protobuf<4, numpy<2]
    matrix: {ray: [1.12.1], jax: [0.4.30]}
    scenarios:
      shadowed: &shadowed
        description: JAX should see each GPU that Ray counts. Here NVIDIA's link stub shadows a working driver.
        stand-in: >-
          JAX 0.4.30 stands in for the report's 0.3.5, and Ray's own count of GPUs for alpa and a running cluster.
        script: scenarios/ray_gpus.py
        env: {<<: *jax-offline, RAY_USAGE_STATS_ENABLED: 0}
        gpus: {count: 1, driver: shadowed}
        timeout: 180
        source: *alpa-452
        symptom: (34)
        known-bad: [{}]

  ray-torch:                    # JAX can't start on simulated GPUs, so the control is torch's.
    default: false
    requires: [protobuf<4]
    matrix: {<<: *cu117, ray: [1.12.1]}
    scenarios:
      working:
        <<: *shadowed
        description: torch should see each GPU that Ray counts, with a working driver. This is the control.
        stand-in: &torch-for-jax >-
          torch stands in for the report's JAX, and Ray's own count of GPUs for alpa and a running cluster.
        args: torch
        gpus: 1
        known-bad: []
      shadowed:
        <<: *shadowed
        description: torch should see each GPU that Ray counts. Here NVIDIA's link stub shadows a working driver.
        stand-in: *torch-for-jax
        args: torch
        symptom: Error 34

  ray:
    default: false
    as-of: 2022-06-30
    requires: [protobuf<4]      # Ray 1.11 and 1.12.0 set no limit, and don't import with 4.
    matrix: {ray: [1.11.1, 1.12.1, 1.13.0]}
    scenarios:
      ray-address:
        description: Given an address with no port, Ray should say that the port is missing.
        stand-in: A loopback address stands in for the reporter's head node, and no cluster is started.
        script: scenarios/ray_address.py
        env: {RAY_USAGE_STATS_ENABLED: 0}
        timeout: 180
        source: *alpa-452
        symptom: invalid literal for int()
        known-bad: [{ray: ">=1.11.1,<1.13"}]

  # DDP can't start on Windows.

  rendezvous:                   # Real Windows wheels, under Wine.
    default: false
    as-of: 2021-06-30           # After torch 1.9.0.
    matrix: {platform: [win-64], torch: [1.7.1, 1.8.0], pytorch-lightning: [1.1.2]}
    scenarios:
      ddp-cpu:
        description: On Windows, Lightning should start DDP on two CPU processes, and they must average their gradients.
        script: scenarios/rendezvous.py
        timeout: 300
        source: https://github.com/Lightning-AI/pytorch-lightning/issues/5358
        symptom: No rendezvous handler for env://
        known-bad: [{torch: 1.7}]

  # Horovod's workers each train alone, and NCCL calls the driver a stub.

  nccl:
    default: false
    matrix: {cuda: [cu113], "conda:nccl": [2.12.12.1, 2.14.3.1]}
    scenarios:
      nccl-driver: &nccl-driver
        description: NCCL should create a communicator for one GPU, with a working driver. This is the control.
        script: scenarios/nccl_init.py
        env: {NCCL_DEBUG: WARN, NCCL_SOCKET_IFNAME: lo}
        gpus: {kernels: true}
        source: &deepmd-1774 https://github.com/deepmodeling/deepmd-kit/issues/1774
      nccl-stub:
        <<: *nccl-driver
        description: >-
          NCCL should create a communicator for one GPU. Here NVIDIA's link stub is loaded in place of the driver.
        stand-in: The link stub stands in for the reporter's static NCCL, as the cause of the same message.
        gpus: {driver: stub}
        symptom: CUDA driver is a stub library
        known-bad: [{}]

  horovod:                      # One compile serves these four cells.
    matrix:
      cuda: [cu113, cu116]
      torch: [1.11.0]
      horovod: [0.28.1]
      pytorch-lightning: [1.7.7, 1.9.5]
    scenarios: &on-cpus
      build: &build
        description: Horovod should compile against this cell's torch, with Gloo, and its PyTorch extension must load.
      allreduce: &allreduce
        description: Two Horovod workers should form one world and agree on a sum, on CPUs over Gloo.
        command: [horovodrun, --gloo, -np, 2, python, scenarios/horovod_allreduce.py]
        args: cpu
        gpus: 0
        timeout: 180
      horovod-train: &horovod-train
        <<: *allreduce
        description: >-
          Lightning's Horovod strategy should train two ranks on CPUs, over Gloo. The loss must fall, and their weights
          must agree.
        command: [horovodrun, --gloo, -np, 2, python, scenarios/ddp_train.py, horovod]

  horovod-releases:
    default: false
    matrix: &every-horovod
      cuda: [cu113, cu116, cu117]
      torch: [1.11.0, 1.13.1]
      horovod: [0.24.3, 0.28.1]
      pytorch-lightning: [1.9.5]
      exclude: *no-such-torch
    scenarios: *on-cpus

  horovod-torch2:               # Horovod asks for C++14, and torch's headers have outgrown it.
    default: false
    python: 3.12
    as-of: &today 2026-12-24
    matrix: {cuda: [cu132], torch: [2.16.0], horovod: [0.28.1]}
    scenarios:
      build:
        <<: *build
        # The first file to fail says this. torch's own #error is in later files, which a parallel make may never start.
        symptom: "'is_enum_v' is not a member of 'std'"
        known-bad: [{torch: 2.16}]
      allreduce: *allreduce

  deepmd: &deepmd
    default: false
    as-of: 2022-08-31
    requires: [conda:mpi4py ==3.1.6]   # DeePMD-kit's log asks it for the rank.
    builds: {horovod: horovod-tensorflow-mpi}
    matrix: &deepmd-axes {tensorflow-cpu: [2.9.1], horovod: [0.24.3], deepmd-kit: [2.1.3], "conda:openmpi": [4.1.6]}
    scenarios:
      build:
        description: Horovod should compile against TensorFlow, with MPI, and its TensorFlow extension must load.
      dp-train: &dp-train
        description: >-
          Under horovodrun, two DeePMD-kit workers should train one model over MPI, with a Horovod that was built for
          TensorFlow. This is the control.
        stand-in: The wheel of DeePMD-kit 2.1.3 stands in for the reporter's own build of 2.1.1, and MPI for NCCL.
        script: scenarios/deepmd_train.py
        env: {OMPI_MCA_plm: isolated, OMPI_MCA_oob_tcp_if_include: lo}   # No ssh, and only loopback.
        gpus: 0
        timeout: 300
        source: *deepmd-1774
        symptom: Switch to serial execution due to lack of horovod module
      dp-absent:
        <<: *dp-train
        description: >-
          Two DeePMD-kit workers should train one model. Here the launcher has Horovod, and their own environment
          doesn't.
        stand-in: >-
          DeePMD-kit 2.1.3 stands in for the reporter's 2.1.1, and a folder of links for a second environment. We set up
          this cause ourselves.
        args: absent
        known-bad: [{}]

  deepmd-torch-horovod:         # The same packages, but Horovod was built for torch and not for TensorFlow.
    <<: *deepmd
    builds: {horovod: horovod-mpi}
    matrix: {cuda: [cu102], torch: [1.12.1], <<: *deepmd-axes}
    scenarios:
      build:
        description: >-
          Horovod should compile against torch, with MPI and without TensorFlow, and its PyTorch extension must load.
      dp-train:
        <<: *dp-train
        description: >-
          Two DeePMD-kit workers should train one model. Here Horovod was built for torch, and not for TensorFlow.
        stand-in: DeePMD-kit 2.1.3 stands in for the reporter's 2.1.1. We set up this cause ourselves.
        known-bad: [{}]

  # DDP fails on the second of two nodes.

  lightning-nodes:
    default: false
    as-of: 2022-12-17           # After torch 1.13.1, and before numpy 1.24 dropped aliases of that time.
    requires: [protobuf<4, torchmetrics==0.2.0]   # Lightning 1.3.0 doesn't import with the torchmetrics of that date.
    matrix:
      cuda: [cu117]
      torch: [1.13.1]
      pytorch-lightning: [1.2.7, 1.2.8, 1.3.0]
    scenarios:
      second-node:
        description: Lightning should start DDP on two nodes with a GPU each, and they must end with the same weights.
        stand-in: torch 1.13.1 stands in for the reporter's 1.8.0, and a linear model for theirs.
        script: scenarios/second_node.py
        nodes: 2
        gpus: 1
        timeout: 180
        source: https://github.com/Lightning-AI/pytorch-lightning/issues/7060
        symptom: AssertionError
        known-bad: [{pytorch-lightning: ">=1.2.8,<1.3"}]

  # Training that should simply work.

  horovod-nccl:
    default: false
    builds: {horovod: horovod-nccl}
    matrix: {<<: *every-horovod, "conda:nccl": [2.12.12.1]}
    scenarios:
      build:
        description: Horovod should compile against this cell's torch, with NCCL, and its PyTorch extension must load.
      allreduce-nccl:
        <<: *allreduce
        description: Two Horovod workers should agree on a sum, on a GPU each, over NCCL.
        args: []
        gpus: 2
        timeout: 600
      train-nccl: &train-nccl
        <<: *horovod-train
        description: >-
          Lightning's Horovod strategy should train on two GPUs, over NCCL. Horovod packs the gradients with a kernel of
          its own, so this needs real GPUs.
        args: []
        gpus: {count: 2, kernels: true}
        timeout: 600
      train-nccl-unbatched:
        <<: *train-nccl
        description: >-
          The training of train-nccl should also work with HOROVOD_BATCH_D2D_MEMCOPIES=0. Horovod then packs the
          gradients with plain copies, and not with its own kernel.
        env: {HOROVOD_BATCH_D2D_MEMCOPIES: 0}
        gpus: 2

  training:
    default: false
    matrix:
      cuda: [cu113, cu116, cu117]
      torch: [1.11.0, 1.13.1]
      pytorch-lightning: [1.9.5]
      exclude: *no-such-torch
    scenarios: &training
      fork-train:
        <<: *ddp-train
        description: >-
          Lightning should train on two GPUs with forked ranks, as in a notebook. The loss must fall, and the ranks'
          weights must agree.
        args: ddp_notebook
      half-precision: &half-precision
        description: >-
          With precision=16 on one GPU, Lightning should compute in 16 bits, keep the weights in 32, and learn.
        script: scenarios/half_precision.py
        gpus: 1

  two-nodes:
    default: false
    matrix: {cuda: [cu117], torch: [1.13.1], pytorch-lightning: [1.9.5]}
    scenarios:
      nodes-gloo: &nodes-gloo
        description: >-
          Lightning starts two ranks on each of two nodes, and they should train one model on CPUs, over Gloo.
        script: scenarios/two_nodes.py
        args: cpu
        nodes: 2
        gpus: 0
      nodes-nccl:
        <<: *nodes-gloo
        description: >-
          Lightning starts two ranks on each of two nodes, and they should train one model on GPUs, over NCCL.
        args: []
        gpus: 2
      nodes-torchrun:
        description: >-
          torchrun starts two ranks on each of two nodes, and Lightning should train one model on CPUs, over Gloo.
        command: [torchrun, --nproc_per_node=2, scenarios/two_nodes.py, cpu]
        nodes: 2
        gpus: 0

  current:                      # CUDA 11's wheels have no kernels for GPUs after Ampere and Ada.
    default: false
    python: 3.12
    as-of: *today
    matrix:
      include:
        - {cuda: cu128, torch: 2.10.0, pytorch-lightning: latest}
        - {cuda: cu132, torch: 2.16.0, pytorch-lightning: latest}
    scenarios:
      <<: *training
      ddp-train: *ddp-train
      gpu-backend-uuid: {<<: *by-uuid, when: {cuda: cu132}}
      one-mig-instance: {<<: *by-mig, when: {cuda: cu132}}

  # Today's stack: the newest patch of torch's last six minor releases, each as PyPI builds it.

  recent-lightning: &recent
    default: false
    python: 3.12
    as-of: *today
    matrix:
      <<: &six-torches
        cuda: [cu130, cu132]
        torch: [2.11, 2.12, 2.13, 2.14, 2.15, 2.16]
        exclude: [{cuda: cu130, torch: ">=2.15"}, {cuda: cu132, torch: "<2.15"}]
      pytorch-lightning: [2.4, 2.5, 2.6]
    scenarios:
      gpu-train:
        description: Lightning should train on one GPU in 32 bits, and the loss must fall.
        script: scenarios/lightning_train.py
        gpus: 1
      ddp-train: *ddp-train
      half-precision: *half-precision
      resume:
        description: >-
          A Lightning run that resumes from a checkpoint should end with the same weights as one that never stopped.
        script: scenarios/lightning_resume.py
        gpus: 1

  recent-torchmetrics:
    <<: *recent
    matrix: {<<: *six-torches, torchmetrics: [1.8, 1.9]}
    scenarios:
      gpu-train:
        description: >-
          Metrics that are updated during training on one GPU should equal those of all the predictions at once.
        script: scenarios/torchmetrics_train.py
        gpus: 1
      ddp-train:
        description: Under torchrun on two GPUs, each rank's metrics should cover both ranks' data.
        command: [torchrun, --nproc_per_node=2, scenarios/torchmetrics_train.py]
        gpus: 2
      half-precision:
        description: Metrics should take the 16-bit predictions of a model under autocast, and still come out right.
        script: scenarios/torchmetrics_train.py
        args: fp16
        gpus: 1
      resume:
        description: >-
          Metrics that are saved halfway through an epoch, and loaded again, should end as if they had never stopped.
        script: scenarios/torchmetrics_resume.py
        gpus: 1

  recent-accelerate:
    <<: *recent
    matrix: {<<: *six-torches, accelerate: [1.15, 1.16]}
    scenarios:
      gpu-train:
        description: A loop that Accelerate prepared should train on one GPU in 32 bits, and the loss must fall.
        script: scenarios/accelerate_train.py
        gpus: 1
      ddp-train:
        description: >-
          Under torchrun, Accelerate should train on two GPUs over NCCL. The loss must fall, and the ranks' weights must
          agree.
        command: [torchrun, --nproc_per_node=2, scenarios/accelerate_train.py]
        gpus: 2
      half-precision:
        description: >-
          With mixed_precision="fp16" on one GPU, Accelerate should compute in 16 bits, and the loss must fall.
        script: scenarios/accelerate_train.py
        args: fp16
        gpus: 1
      resume:
        description: >-
          After Accelerate's load_state, a run with dropout should end with the same weights as one that never stopped.
        script: scenarios/accelerate_resume.py
        gpus: 1

  recent-transformers:
    <<: *recent
    requires: [accelerate]      # The Trainer needs it.
    matrix: {<<: *six-torches, transformers: [4.57, 5.27]}
    scenarios:
      gpu-train:
        description: >-
          The Trainer of transformers should train a tiny Llama on one GPU in 32 bits, and the loss must fall.
        script: scenarios/transformers_train.py
        env: &hub-offline {HF_HUB_OFFLINE: 1}
        gpus: 1
      ddp-train:
        description: >-
          Under torchrun, the Trainer should train a tiny Llama on two GPUs over NCCL. The loss must fall, and the
          ranks' weights must agree.
        command: [torchrun, --nproc_per_node=2, scenarios/transformers_train.py]
        env: *hub-offline
        gpus: 2
      half-precision:
        description: With fp16=True on one GPU, the Trainer should compute in 16 bits, and the loss must fall.
        script: scenarios/transformers_train.py
        args: fp16
        env: *hub-offline
        gpus: 1
      resume:
        description: >-
          A Trainer that resumes in the middle of an epoch should end with the same weights as one that never stopped.
        script: scenarios/transformers_resume.py
        env: *hub-offline
        gpus: 1
