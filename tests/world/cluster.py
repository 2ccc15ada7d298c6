"""A private Slurm cluster of two nodes on loopback, with its own munge."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.world.parts import lacking, program

NODES = ("n1", "n2")
ARRAY_LIMIT = 8

# `main` and `short` are pre-empted by `urgent`. The GPUs are device files that lead nowhere. Only root sees the nodes.
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1,sched_min_interval=0
SlurmdTimeout=10
KillWait=5
ReturnToService=2
MaxArraySize={array_limit}
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PrivateData=nodes
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 RealMemory=1000 Gres=gpu:double:4
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 RealMemory=1000
PartitionName=main Nodes=n1,n2 Default=YES LLN=YES
PartitionName=short Nodes=n1,n2 MaxTime=2
PartitionName=cpu Nodes=n2
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self._daemons = folder, {}
        self.env = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *command):
        return subprocess.check_output(command, env=self.env, text=True, cwd=self.folder).strip()

    def queue(self):
        """The state of each job that hasn't ended, by its id."""
        return dict(map(str.split, self.ask("squeue", "--noheader", "--array", "--format=%i %T").splitlines()))

    def launch(self, name):
        munge = [f"--{key}={self.folder}/munge.{end}" for key, end in _MUNGE_FILES.items()]
        commands = {"munge": ["munged", "--foreground", "--force", *munge], "controller": ["slurmctld", "-D"]}
        with (self.folder / "daemons.log").open("a") as log:
            command = commands.get(name, ["slurmd", "-D", "-N", name])
            self._daemons[name] = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, name):
        """Its jobs go on."""
        daemon = self._daemons.pop(name)
        daemon.terminate()
        daemon.wait()

    def kill(self, node):
        """With all that runs on it, and no word to anyone."""
        doomed = [psutil.Process(self._daemons[node].pid), *self._running_on(node)]
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in doomed:
                with contextlib.suppress(psutil.Error):
                    act(process)
        self._daemons.pop(node).wait()

    def mend(self):
        """Back to two idle nodes."""
        for name in {"controller", *NODES} - self._daemons.keys():
            self.launch(name)
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and all(each.poll() is None for each in self._daemons.values()):
            with contextlib.suppress(subprocess.CalledProcessError):
                if self.queue():
                    self.ask("scancel", "--user=root")
                elif (states := self.ask("sinfo", "--noheader", "--format=%T")) == "idle":
                    return
                elif "down" in states or "drain" in states:
                    subprocess.run(["scontrol", "update", "nodename=n1,n2", "state=resume"], env=self.env, check=False)
            time.sleep(0.2)
        lacking(f"Slurm doesn't come up here: {(self.folder / 'daemons.log').read_text()[-600:]}")

    def close(self):
        for node in self._daemons.keys() & NODES:
            self.kill(node)
        for name in list(self._daemons)[::-1]:
            self.stop(name)

    def _running_on(self, node):
        """slurmstepd leaves its slurmd, so a job is known by its variables."""
        found = set()
        for process in psutil.process_iter(["environ"]):
            env = process.info["environ"] or {}
            if (env.get("SLURMD_NODENAME"), env.get("SLURM_CONF")) == (node, self.env["SLURM_CONF"]):
                with contextlib.suppress(psutil.Error):
                    keepers = [each for each in process.parents() if each.name() == "slurmstepd"]
                    found |= {process, *process.children(recursive=True), *keepers}
        return found


_MUNGE_FILES = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}


@contextlib.contextmanager
def start(array_limit=ARRAY_LIMIT):
    for name, package in {
        "slurmctld": "slurmctld",
        "slurmd": "slurmd",
        "sbatch": "slurm-client",
        "munged": "munge",
    }.items():
        program(name, package)
    if os.getuid():
        lacking("Starting Slurm needs root.")
    folder = Path(tempfile.mkdtemp(prefix="slurm-"))  # Short, for the sockets' sake.
    folder.chmod(0o755)
    cluster = Cluster(folder)
    try:
        with contextlib.ExitStack() as stack:
            ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(
            SETTINGS.format(folder=folder, host=host, ports=ports, array_limit=array_limit)
        )
        (folder / "gres.conf").write_text(f"NodeName=n1 Name=gpu Type=double File={folder}/gpu[0-3]\n")
        for index, minor in enumerate((3, 5, 7, 8)):  # Slurm tells GPUs apart by their numbers.
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, minor))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        cluster.launch("munge")
        cluster.mend()
        yield cluster
    finally:
        cluster.close()
        shutil.rmtree(folder, ignore_errors=True)
