"""What goes to a real Slurm, and what comes back."""

import json
import re
import shlex
import sys
import textwrap

import pytest

from harness.reasons import ReasonCode
from harness.system import disk
from tests.world.cluster import ARRAY_LIMIT
from tests.world.project import eventually

PRINT_GPUS = "import os; print(os.environ.get('CUDA_VISIBLE_DEVICES'))"


def publish_releases(index, count):
    for number in range(1, count + 1):
        index.publish("lib", f"{number}.0.0", files={"lib/__init__.py": f"NUMBER = {number}"})


def array_records(cluster, project):
    """Slurm's record of the first element of each array that the project has submitted."""
    return [cluster.run("scontrol", "show", "job", f"{array_id}_0") for array_id in cluster.arrays(project.folder)]


def column(done, key):
    return [result[key] for result in done.results]


def test_two_nodes_in_apptainer_with_no_network_give_the_table_of_a_local_run(in_apptainer, on_slurm, index):
    publish_releases(index, 3)
    on_slurm.matrix(
        """
        matrix: {lib: [1.0.0, 2.0.0, 9.0.0]}
        scenarios:
          s: {script: s.py, symptom: too new, known-bad: [{lib: 2.0.0}], artifacts: kept.txt, pass-env: [WORD, A_TOKEN]}
          simulated: {command: [nvidia-smi, -L], gpus: 2}
          kernels: {script: s.py, gpus: {kernels: true}}
        """,
        s="""
        import lib, os
        assert not [name for name in os.environ if "SLURM" in name] and os.environ["WORD"] == "passed"
        open("kept.txt", "w").write(str(len(os.environ["A_TOKEN"])))
        assert lib.NUMBER < 2, "too new"
        """,
    )
    on_slurm.env |= {"WORD": "passed", "A_TOKEN": "not-to-be-stored"}
    local = on_slurm.cumatrix("run", "--runtime=local", "--gpus=simulated", "--format=json")

    folder = on_slurm.run("--gpus=simulated", "--detach").json["run"]
    index.close()
    eventually(lambda: on_slurm.cumatrix("status", "--format=json").json["state"] == "to collect")
    for path in on_slurm.last_run.rglob("*"):
        assert not path.is_file() or b"not-to-be-stored" not in path.read_bytes()
    done = on_slurm.cumatrix("collect", folder, "--format=json")

    assert done.status == 0
    for key in ("scenario", "axes", "outcome", "expected", "reason", "reason_code", "gpus", "environment", "log"):
        assert column(done, key) == column(local, key)
    assert set(column(done, "outcome")) == {"pass", "fail", "skip", "unsupported"}
    assert set(column(done, "runtime")) == {"apptainer"}
    assert set(column(done, "node")) == {"n1", "n2", None}
    assert [path.read_text() for path in on_slurm.last_run.rglob("kept.txt")] == ["16", "16"]
    report = on_slurm.cumatrix("report", folder, "--format=json")
    assert report.status == 0
    assert not re.search(r"\bn[12]\b", report.out)


def test_each_test_of_a_pytest_scenario_comes_back(on_slurm, index):
    index.mirror()
    on_slurm.write("test_it.py", "def test_good(): pass\ndef test_bad(): assert 1 == 2")
    on_slurm.matrix("scenarios: {tests: {pytest: [test_it.py]}}")
    done = on_slurm.run()
    assert (done.status, done.by("test")) == (1, {"test_it.py::test_good": "pass", "test_it.py::test_bad": "fail"})


def test_arrays_keep_to_the_sites_limit_and_one_throttle_and_take_options_from_the_file_and_the_flags(
    on_slurm, index, cluster, tmp_path
):
    publish_releases(index, ARRAY_LIMIT + 1)
    fails_unless_alone = f"import os, time; os.mkdir('{tmp_path}/held'); time.sleep(0.5); os.rmdir('{tmp_path}/held')"
    on_slurm.matrix(
        """
        slurm: {partition: cpu, account: lab, time: 7, options: --comment=from the file, throttle: 4}
        suites:
          many: {matrix: {lib: ">=1"}}
          other: {slurm: {partition: main, cpus: 2}}
        scenarios: {s: {script: s.py}, t: {script: s.py, when: {lib: 1.0.0}}}
        """,
        s=fails_unless_alone,
    )
    done = on_slurm.run("-j1", "--time=9", "--sbatch=--nice=5")

    assert column(done, "outcome") == ["pass"] * (ARRAY_LIMIT + 3)
    assert list(cluster.arrays(on_slurm.folder).values()) == [ARRAY_LIMIT, 1, 1]
    many, _, other = array_records(cluster, on_slurm)
    for setting in ("Account=lab", "TimeLimit=00:09:00", "Comment=from the file", "Nice=5"):
        assert setting in many and setting in other
    assert "Partition=cpu" in many
    assert "Partition=main" in other and "NumCPUs=2" in other


def test_a_scenario_has_only_the_gpus_that_slurm_granted(on_slurm, hardware, cluster):
    uuids = hardware()
    cluster.run("sbatch", "--gres=gpu:2", "--output=/dev/null", "--wrap=sleep 600")  # Someone else has GPUs 0 and 1.
    eventually(cluster.running)
    on_slurm.env["CUDA_VISIBLE_DEVICES"] = "0"  # The login node's, which means nothing on a compute node.
    on_slurm.matrix(
        """
        scenarios:
          two: {script: s.py, gpus: {count: 2, by: uuid, kernels: true}}
          one: {script: s.py, gpus: 1}
          unset: {script: s.py, gpus: {by: unset}}
          none: {script: s.py}
          eight: {script: s.py, gpus: {count: 8, kernels: true}}
          simulated: {script: s.py, gpus: 8}
        """,
        s=PRINT_GPUS,
    )
    done = on_slurm.run("--gpu-type=double", "--sbatch=--gres=none")

    logs = {result["scenario"]: on_slurm.log(result) for result in done.results if result["outcome"] == "pass"}
    assert logs == {"two": f"{uuids[2]},{uuids[3]}\n", "one": "2\n", "none": "\n", "simulated": "0,1,2,3,4,5,6,7\n"}
    assert done.by("scenario", "gpus")["simulated"] == "simulated"
    codes = done.by("scenario", "reason_code")
    assert (codes["unset"], codes["eight"]) == (ReasonCode.UNSUITABLE_GPUS, ReasonCode.TOO_FEW_GPUS)
    slurms_reason = "configuration is not available"
    assert slurms_reason in done.by("scenario", "reason")["eight"] and slurms_reason in done.err
    assert (done.status, done.results[0]["gpus"], len(done.json["gpus"]["devices"])) == (0, "real", 2)
    requests = [re.findall(r"TresPerNode=\S*gpu:(\S+)", record) for record in array_records(cluster, on_slurm)]
    assert requests == [["double:2"], ["double:1"], []]


def test_a_job_that_was_granted_no_gpu_uses_none(on_slurm, hardware):
    hardware()
    on_slurm.matrix("slurm: {retries: 0}\nscenarios: {s: {script: s.py, gpus: 4}}", s="")
    (result,) = on_slurm.run("--sbatch=--gres=gpu:0").results
    assert result["outcome"] == "error"
    assert "--gres" in result["reason"]


def test_granted_gpus_that_dont_work_are_an_error_and_are_not_simulated(on_slurm):
    on_slurm.matrix("slurm: {retries: 0}\nscenarios: {s: {script: s.py, gpus: 1}}", s="")
    on_slurm.env["LD_LIBRARY_PATH"] = str(on_slurm.write("broken/libnvidia-ml.so.1", "no library").parent)
    done = on_slurm.run()
    assert (done.status, done.results[0]["outcome"]) == (3, "error")
    assert "1 GPU on n1" in done.results[0]["reason"]


@pytest.mark.parametrize(
    ("flags", "slurms_reason"),
    [
        (["--partition=nowhere"], "Invalid partition name"),
        (["--gpu-type=h100"], "Requested node configuration is not available"),
        (["--partition=short", "--time=1:00:00"], "MaxTime=00:02:00"),
        (["--sbatch=--mem=9T"], "Requested node configuration is not available"),
        (["--sbatch=--no-such"], "unrecognized option"),
    ],
)
def test_a_request_that_no_partition_can_meet_is_refused_before_anything_is_built(
    on_slurm, cluster, flags, slurms_reason
):
    on_slurm.matrix("scenarios: {s: {script: s.py, gpus: 1}}", s="")
    done = on_slurm.run(*flags)
    assert (done.status, cluster.queue()) == (2, {})
    assert not (on_slurm.folder / "reports").exists()
    assert slurms_reason in done.err and "main (4 double GPUs)" in done.err


def test_where_users_arent_shown_the_nodes_gpus_are_asked_for_and_not_simulated(cluster):
    as_root_and_then_as_nobody = """
        import os
        from harness.matrix.model import SlurmKeys
        from harness.progress import Progress
        from harness.scheduling.slurm.site import Site

        keys = {"": SlurmKeys(partition="cpu")}
        progress = Progress()
        print(Site(keys, None, progress).supply("auto", False).kind)
        os.chdir("/")
        os.setgid(65534)
        os.setuid(65534)
        print(Site(keys, None, progress).supply("auto", False).kind)
    """
    python = ["env", f"PYTHONPATH={disk.PACKAGE.parent}", sys.executable]
    assert cluster.run(*python, "-c", textwrap.dedent(as_root_and_then_as_nobody)) == "simulated\nreal"


def test_a_job_that_slurm_accepts_and_would_never_start_is_cancelled(on_slurm, cluster):
    on_slurm.matrix("", s="")
    done = on_slurm.run("--partition=short", "--sbatch=--time=10")
    assert (done.status, cluster.queue()) == (3, {})
    assert done.results[0]["reason_code"] == ReasonCode.CANNOT_START
    # Slurm gives the first reason at submission, and the second once its scheduler has looked at the job.
    assert re.search("PartitionConfig|PartitionTimeLimit", done.results[0]["reason"])


def test_inside_an_allocation_its_nodes_do_the_work_and_no_job_is_submitted(on_slurm, index, cluster):
    publish_releases(index, 4)
    on_slurm.matrix("matrix: {lib: '>=1'}", s="import lib; assert lib.NUMBER < 4")
    salloc = ["salloc", "--quiet", "--nodes=2", "--ntasks=2"]
    srun = ["srun", "--nodes=1", "--ntasks=1"]  # As from `srun --pty bash`, whose step holds every CPU.
    on_slurm.command = [*salloc, *srun, *on_slurm.command]
    done = on_slurm.run()

    assert column(done, "outcome") == ["pass", "pass", "pass", "fail"]
    assert set(column(done, "node")) == {"n1", "n2"}
    assert cluster.arrays(on_slurm.last_run) == {}


@pytest.mark.parametrize("flags", [["--slurm"], []])
def test_inside_an_allocation_only_its_gpus_are_used_and_each_by_one_job_at_a_time(
    on_slurm, hardware, index, tmp_path, flags
):
    uuids = hardware()
    publish_releases(index, 2)
    fails_unless_alone = f"""
        import os, time
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        print(gpu)
        os.mkdir("{tmp_path}/" + gpu)
        time.sleep(0.5)
        os.rmdir("{tmp_path}/" + gpu)
    """
    on_slurm.matrix("matrix: {lib: '>=1'}\nscenarios: {s: {script: s.py, gpus: {by: uuid}}}", s=fails_unless_alone)
    command = shlex.join([*on_slurm.command, "run", "--runtime=local", "--format=json", *flags])
    on_slurm.command = ["sbatch", "--wait", "--gres=gpu:1", "--cpus-per-task=2", "--output=out", "--error=err"]

    assert on_slurm.cumatrix(f"--wrap={command}").status == 0
    results = json.loads((on_slurm.folder / "out").read_text())["results"]
    assert [(result["outcome"], on_slurm.log(result)) for result in results] == [("pass", f"{uuids[0]}\n")] * 2


def test_a_bisect_runs_its_probes_on_the_nodes(in_apptainer, on_slurm, index, cluster):
    publish_releases(index, 4)
    on_slurm.write("repro.py", "import lib; assert lib.NUMBER < 3, 'too new'")
    search = ["repro.py", "--package=lib", "--good=1.0.0", "--bad=4.0.0", "--python=3.7", "--no-setuptools"]
    earlier_arrays = cluster.arrays("/")
    done = on_slurm.bisect(*search, "--partition=cpu")

    assert (done.status, done.pair, done.json["runtime"]) == (0, ["2.0.0", "3.0.0"], "apptainer")
    assert len(cluster.arrays("/").keys() - earlier_arrays.keys()) >= len(done.json["probes"])
    assert "--slurm --partition=cpu" in done.json["reproduce"]


@pytest.mark.docker
def test_nodes_that_have_docker_build_their_images_from_the_cache(in_docker, on_slurm, index):
    publish_releases(index, 1)
    on_slurm.matrix("matrix: {lib: 1.0.0}", s="import lib, sys; assert sys.prefix == '/opt/cell'")
    (result,) = on_slurm.run().results
    assert (result["outcome"], result["runtime"]) == ("pass", "docker")
    assert result["node"] in ("n1", "n2")
