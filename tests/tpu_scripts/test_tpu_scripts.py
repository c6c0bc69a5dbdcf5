"""The scripts against stand-ins. PATH holds only those and plain tools, so no real gcloud is in reach."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers' side needs Linux")

SCRIPTS = Path(__file__).parents[2] / "tpu_scripts"
STAND_INS = Path(__file__).parent / "stand_ins"
TOOLS = """awk bash cat cksum cp cut date dirname env flock git grep gzip head ln mkdir mktemp mv nohup paste
rm sed setsid sh sleep sort tail tar touch true uname wc"""
TRAIN = ["demo", "output=gs://bucket/run"]
AWKWARD = [
    "a=two  words",
    'b=it\'s "quoted"',
    "speeds=[0.9,1.1]",
    "c=$HOME $(touch evaluated) `touch evaluated`",
    "d=x; touch evaluated & \\ \\' * ~ #!",
    "e=line\nbreak\n",
    "f=größe",
    "",
]
BOTH_PROVIDERS = pytest.mark.parametrize("kind", ["v6e-16", "tpu7x-2x2x2"])


def words(path):
    return path.read_text().split("\0")[:-1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


class Cloud:
    """A small checkout with the scripts in it, and the folder in which the stand-ins keep their state."""

    def __init__(self, root, tools):
        self.folder, self.checkout = root / "cloud", root / "my checkout"
        (self.folder / "calls").mkdir(parents=True)
        shutil.copytree(SCRIPTS, self.checkout / "tpu_scripts")
        (self.checkout / "pyproject.toml").touch()
        self.environment = {
            "PATH": f"{STAND_INS}:{tools}",
            "HOME": str(root / "0"),
            "TMPDIR": str(root),
            "CLOUD": str(self.folder),
            "STAND_INS": str(STAND_INS),
            "TPU_PROJECT": "project",
            "TPU_ZONE": "us-east5-a",
            "TPU_NAME": "speech",
            "TPU_TYPE": "v6e-16",
            "TPU_POLL_SECONDS": "0",
        }
        self.processes = []
        self.git("init", "--quiet")

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.checkout, env=self.environment, check=True)

    def start(self, script, *arguments):
        process = subprocess.Popen(
            [self.checkout / "tpu_scripts" / f"{script}.sh", *arguments],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def run(self, script, *arguments, status=0):
        process = self.start(script, *arguments)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == status, errors
        return subprocess.CompletedProcess(process.args, status, output, errors)

    def relaunch(self, *options, status=0):
        return self.run("relaunch", "--pause=0", *options, *TRAIN, status=status).stderr

    def write(self, name, *lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def set_up(self, *plan):
        self.write("plan", *plan)
        self.run("create")
        self.run("setup")

    def launch(self, *arguments):
        earlier = min(len(self.runs(0)), len(self.runs(1)))
        self.run("launch", *arguments)
        wait_until(lambda: len(self.runs(0)) > earlier and len(self.runs(1)) > earlier)

    def home(self, worker):
        return self.folder / "workers" / str(worker)

    def runs(self, worker=0):
        return [words(path) for path in sorted(self.folder.glob(f"runs/{worker}/*"))]

    def calls(self, verb=""):
        calls = [words(path) for path in sorted(self.folder.glob("calls/*"))]
        return [call for call in calls if f" {verb}" in " ".join(call[:4])]

    def requests(self):
        return len(self.calls("queued-resources create") + self.calls("managed create"))

    def has_tpu(self):
        return any((self.folder / name).exists() for name in ("state", "template", "policy"))


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    for name in TOOLS.split():
        (folder / name).symlink_to(shutil.which(name) or pytest.skip(f"{name} is not installed"))
    return folder


@pytest.fixture
def cloud(tmp_path, tools):
    cloud = Cloud(tmp_path, tools)
    yield cloud
    cloud.write("release")
    for process in cloud.processes:
        with process:
            process.kill()


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_every_script_passes_shellcheck():
    files = [*SCRIPTS.rglob("*.sh"), *STAND_INS.iterdir()]
    result = subprocess.run(["shellcheck", "-x", *files], cwd=SCRIPTS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", sorted(path.stem for path in SCRIPTS.glob("*.sh")))
def test_help_needs_no_settings_and_a_dry_run_runs_nothing(cloud, script):
    arguments = TRAIN if script in ("launch", "relaunch", "slurm", "multi_gpu") else []
    for kind in ("v6e-16", "tpu7x-2x2x2"):
        cloud.environment["TPU_TYPE"] = kind
        assert re.match("gcloud|srun|env", cloud.run(script, *arguments, "--dry-run").stdout)
    del cloud.environment["TPU_NAME"]
    assert re.match(rf"Usage: .*{script}\.sh \[--dry-run\]", cloud.run(script, "--help").stdout)
    assert not cloud.calls() and not cloud.runs()


@pytest.mark.parametrize(
    ("settings", "command", "message"),
    [
        ({"TPU_ZONE": ""}, "create", "set TPU_ZONE"),
        ({"TPU_ZONE": "us-east5"}, "create", "not a zone"),
        ({"TPU_NAME": "My TPU"}, "delete", "lower-case"),
        ({"TPU_TYPE": "v5e-8"}, "create", "v5litepod-8"),
        ({"TPU_TYPE": "tpu7x-1x1x1"}, "create", "whole hosts"),
        ({"TPU_SPOT": "yes"}, "create", "0 or 1"),
        ({}, "delete other-tpu", "unexpected other-tpu"),
        ({}, "delete --dryrun", "unknown option --dryrun"),
        ({}, "setup --archive missing.tar.gz", "not found"),
        ({}, "launch", "give CONFIG"),
        ({}, "launch train.steps=5", "give CONFIG"),
        ({}, "logs --lines", "needs a value"),
        ({}, "logs --worker=first", "whole number"),
        ({}, "relaunch demo output=gs://bucket/run output=runs/a", "loses its disks"),
        ({}, "multi_gpu --hosts a,b --index 2 demo", "below 2"),
        ({}, "multi_gpu --index 0 demo", "--hosts"),
        ({}, "slurm demo", "sbatch"),
    ],
)
def test_bad_input_gets_one_line_before_anything_runs(cloud, settings, command, message):
    cloud.environment |= settings
    [line] = cloud.run(*command.split(), status=2).stderr.splitlines()
    assert message in line
    assert not cloud.calls()


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [
        ("v4-8", "tpu-ubuntu2204-base"),
        ("v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5p-8", "v2-alpha-tpuv5"),
        ("v6e-4", "v2-alpha-tpuv6e"),
    ],
)
def test_the_runtime_follows_the_accelerator_type(cloud, kind, runtime):
    cloud.environment["TPU_TYPE"] = kind
    printed = shlex.split(cloud.run("create", "--dry-run").stdout)
    assert {f"--accelerator-type={kind}", f"--runtime-version={runtime}"} <= set(printed)
    assert "--spot" not in printed


@pytest.mark.parametrize(("topology", "hosts"), [("2x2x1", 1), ("2x4x4", 8)])
def test_tpu7x_is_an_instance_group_with_a_policy_only_for_several_hosts(cloud, topology, hosts):
    cloud.environment |= {"TPU_TYPE": f"tpu7x-{topology}", "TPU_SPOT": "1"}
    printed = shlex.split(cloud.run("relaunch", "--dry-run", *TRAIN).stdout)
    assert {f"--size={hosts}", "--provisioning-model=SPOT"} <= set(printed)
    assert (f"--accelerator-topology={topology}" in printed) == (hosts > 1)
    assert any("--distributed" in word for word in printed) == (hosts > 1)


@BOTH_PROVIDERS
def test_a_dry_run_prints_the_commands_that_create_runs(cloud, kind):
    cloud.environment |= {"TPU_TYPE": kind, "TPU_SPOT": "1", "TPU_RUNTIME": "mine"}
    cloud.environment["TPU_CREATE_FLAGS"] = "--network=private --labels=a=b"
    printed = [shlex.split(line)[1:] for line in cloud.run("create", "--dry-run").stdout.splitlines()]
    cloud.run("create")
    assert printed == cloud.calls("create")
    assert re.search("=mine .*--network=private --labels=a=b", " ".join(printed[0]))


def test_create_waits_in_the_queue_and_for_the_node(cloud):
    cloud.write("states", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING")
    cloud.write("node-states", "CREATING")
    cloud.run("create")
    assert len(cloud.calls("queued-resources list")) == 6


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [("states", "FAILED", "is failed"), ("node-states", "PREEMPTED", "is lost"), ("no-ssh", "", "ssh")],
)
def test_create_reports_a_tpu_that_cannot_be_used(cloud, file, line, message):
    cloud.write(file, line)
    assert message in cloud.run("create", status=1).stderr.splitlines()[-1]


@BOTH_PROVIDERS
def test_create_and_delete_can_be_repeated(cloud, kind):
    cloud.environment["TPU_TYPE"] = kind
    for script in ("create", "create", "delete", "delete"):
        cloud.run(script)
    assert cloud.requests() == 1 and not cloud.has_tpu()


@BOTH_PROVIDERS
def test_delete_does_not_take_an_outage_for_a_missing_tpu(cloud, kind):
    cloud.environment["TPU_TYPE"] = kind
    cloud.write("offline", "once")
    assert "may still be billed" in cloud.run("delete", status=1).stderr


def test_setup_installs_the_working_tree_and_keeps_earlier_output(cloud):
    for name in ("my config.yaml", "ignored", "removed.py"):
        (cloud.checkout / name).touch()
    (cloud.checkout / ".gitignore").write_text("ignored")
    cloud.git("add", "removed.py")
    cloud.set_up()
    (cloud.checkout / "removed.py").unlink()
    (cloud.home(1) / "jaxspeech/output").touch()
    cloud.run("setup")
    installed = {path.name for path in (cloud.home(1) / ".jaxspeech/source").iterdir()}
    assert installed == {".gitignore", "my config.yaml", "pyproject.toml", "tpu_scripts"}
    assert (cloud.home(1) / "jaxspeech/output").exists()
    assert re.search(r"--python 3\.12 .*\n.* \.\[tpu\]\n", (cloud.home(1) / "uv-calls").read_text())


def test_launch_before_setup_says_what_to_do(cloud):
    cloud.run("create")
    assert "run setup.sh" in cloud.run("launch", *TRAIN, status=1).stderr


@BOTH_PROVIDERS
def test_arguments_reach_every_worker_unchanged(cloud, kind):
    cloud.environment["TPU_TYPE"] = kind
    cloud.set_up(0)
    cloud.launch(*TRAIN, *AWKWARD, "--", "--flag")
    assert cloud.runs(0) == cloud.runs(1) == [["train", "--distributed", *TRAIN, *AWKWARD, "--flag"]]
    assert not list(cloud.folder.rglob("evaluated"))


def test_a_run_outlives_its_connection_and_logs_follow_it_to_the_end(cloud):
    cloud.set_up("wait")
    cloud.launch(*TRAIN)
    logs = cloud.start("logs", "--worker", "1", "--lines", "1")
    assert "training" in logs.stdout.readline()
    cloud.write("release")
    assert re.fullmatch(r".*: released\n.*: ended with status 0\n", logs.stdout.read())
    assert logs.wait() == 0


def test_nothing_starts_a_second_copy_or_disturbs_the_first(cloud):
    cloud.set_up("wait")
    cloud.write("repeat-ssh")
    cloud.launch(*TRAIN)
    assert "already under way" in cloud.run("launch", *TRAIN, status=1).stderr
    assert "under way" in cloud.run("setup", status=1).stderr
    assert "another command" in cloud.run("relaunch", *TRAIN, "seed=2", status=1).stderr
    racing = subprocess.run(
        ["bash", cloud.home(0) / "jaxspeech-worker.sh", "start", "another-launch", *TRAIN],
        env=cloud.environment | {"HOME": str(cloud.home(0))},
        capture_output=True,
    )
    assert b"already under way" in racing.stderr
    assert len(cloud.runs(0)) == len(cloud.runs(1)) == 1 and cloud.has_tpu()


def test_stop_lets_the_run_save_and_kills_one_that_hangs(cloud):
    cloud.set_up("wait", "hang")
    cloud.launch(*TRAIN)
    cloud.run("stop")
    log = cloud.run("logs").stdout
    assert log.count("saved") == log.count("ended with status 143") == 2
    cloud.launch(*TRAIN)
    assert cloud.run("stop", "--grace=0").stderr.count("killed") == 2


@BOTH_PROVIDERS
def test_relaunch_replaces_a_preempted_tpu_and_deletes_the_last(cloud, kind):
    cloud.environment["TPU_TYPE"] = kind
    cloud.write("plan", "preempt 75", 0)
    assert "was preempted" in cloud.relaunch("--max-failures=0")
    assert cloud.runs() == [["train", "--distributed", *TRAIN]] * 2
    assert cloud.requests() == 2 and not cloud.has_tpu()


def test_an_error_on_a_tpu_that_is_going_down_counts_as_preemption(cloud):
    cloud.write("plan", "1 preempt-late", 0)
    assert "was preempted" in cloud.relaunch()


def test_relaunch_retries_a_lost_process_on_the_same_tpu(cloud):
    cloud.write("plan", "kill wait", 0)
    cloud.relaunch("--keep")
    assert len(cloud.runs()) == 2 and cloud.requests() == 1 and cloud.has_tpu()


@pytest.mark.parametrize("endings", ["75 1", "2 wait", "130"])
def test_relaunch_shows_the_log_and_deletes_the_tpu_when_a_retry_cannot_help(cloud, endings):
    cloud.write("plan", endings, 0)
    errors = cloud.relaunch(status=1)
    assert "ended with status" in errors and "would not help" in errors
    assert len(cloud.runs()) == 1 and not cloud.has_tpu()


@pytest.mark.parametrize(("endings", "limit"), [("75", "failures"), ("preempt 143", "preemptions")])
def test_relaunch_gives_up_at_its_limit(cloud, endings, limit):
    cloud.write("plan", endings, endings, 0)
    assert f"gave up after 2 {limit}" in cloud.relaunch(f"--max-{limit}=1", status=1)
    assert not cloud.has_tpu()


def test_relaunch_does_not_leave_a_tpu_that_it_cannot_set_up(cloud):
    cloud.write("broken-install")
    cloud.relaunch("--max-failures=1", status=1)
    assert not cloud.runs() and not cloud.has_tpu()


@BOTH_PROVIDERS
def test_relaunch_does_not_repeat_a_refused_request(cloud, kind):
    cloud.environment["TPU_TYPE"] = kind
    cloud.write("refuse")
    assert "quota exceeded" in cloud.relaunch(status=1)
    assert cloud.requests() == 1 and not cloud.has_tpu()


def watching(cloud):
    process = cloud.start("relaunch", "--pause=0", "--max-failures=0", *TRAIN)
    assert any("the run is under way" in line for line in process.stderr)
    return process


def test_a_run_survives_an_interrupted_relaunch_and_an_outage_on_our_side(cloud):
    cloud.write("plan", "wait")
    first = watching(cloud)
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 130
    second = watching(cloud)
    cloud.write("outage", *range(15))
    outage = (cloud.folder / "outage").rename(cloud.folder / "offline")
    wait_until(lambda: not outage.read_text())
    cloud.write("release")
    assert second.wait(timeout=120) == 0
    assert len(cloud.runs()) == cloud.requests() == 1


def test_relaunch_does_not_wait_for_ever_on_silent_workers(cloud):
    cloud.write("plan", "wait")
    process = watching(cloud)
    cloud.write("no-ssh")
    assert "stopped answering" in process.stderr.read()
    assert process.wait() == 1 and not cloud.has_tpu()


@pytest.mark.parametrize(("ending", "requeued"), [(0, False), (1, False), (143, True), (75, True)])
def test_slurm_requeues_only_what_can_resume(cloud, ending, requeued):
    cloud.environment["SLURM_JOB_ID"] = "7"
    cloud.write("plan", ending)
    cloud.run("slurm", *TRAIN, *AWKWARD, status=0 if requeued else ending)
    assert cloud.runs() == [["train", "--distributed", *TRAIN, *AWKWARD]]
    assert [path.read_text() for path in cloud.folder.glob("scontrol")] == ["requeue 7\n"] * requeued


def test_slurm_gives_up_after_failures_in_a_row_or_too_many_restarts(cloud):
    cloud.environment["SLURM_JOB_ID"] = "7"
    cloud.write("plan", 75, 143, 75, 137, 134, 75, 143)
    for _ in range(5):
        cloud.run("slurm", *TRAIN)
    assert "not requeued" in cloud.run("slurm", *TRAIN, status=75).stderr
    cloud.environment["SLURM_RESTART_COUNT"] = "100"
    assert "not requeued" in cloud.run("slurm", *TRAIN, status=143).stderr


@pytest.mark.parametrize("verdict", [0, 1])
@pytest.mark.parametrize(
    ("script", "cluster"), [("slurm", ["--distributed"]), ("multi_gpu", []), ("relaunch", ["--distributed"])]
)
def test_training_starts_only_if_the_doctor_passes(cloud, script, cluster, verdict):
    cloud.environment["SLURM_JOB_ID"] = "7"
    cloud.write("plan", verdict, 0)
    cloud.run(script, "--doctor", *TRAIN, *["--pause=0"] * (script == "relaunch"), status=verdict)
    assert (
        cloud.runs()
        == [["doctor", *cluster, *["--scratch", "."] * (script == "slurm")], ["train", *cluster, *TRAIN]][
            : 2 - verdict
        ]
    )


def test_one_gpu_machine_runs_one_plain_process(cloud):
    cloud.write("plan", 75)
    assert "cuda,cpu 0,2" in cloud.run("multi_gpu", "--gpus", "0,2", "demo", *AWKWARD, status=75).stdout
    assert cloud.runs() == [["train", "demo", *AWKWARD]]


def test_several_gpu_machines_meet_at_the_first(cloud):
    cloud.write("plan", 0)
    cloud.run("multi_gpu", "--hosts=127.0.0.1,127.0.0.2", "--index=1", "demo")
    joining = ["--coordinator", "127.0.0.1:8476", "--processes", "2", "--process-id", "1"]
    assert cloud.runs() == [["train", *joining, "demo"]]
