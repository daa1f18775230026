"""A SLURM cluster of this one machine. Its daemons listen on loopback, and keep all in a folder."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

CONFIGURATION = """
ClusterName=vmt
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs.txt
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def jobs():
    """The ids of the jobs that wait or run."""
    return ask("squeue", "--noheader", "--format=%i").split()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _daemon(folder, program, *arguments):
    with open(folder / f"{program}.log", "w") as log:
        process = subprocess.Popen([f"/usr/sbin/{program}", *arguments], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def cluster(folder):
    host = socket.gethostname().partition(".")[0]
    # SLURM listens on the address of the machine's name, and lets its users run any program.
    assert socket.gethostbyname(host).startswith("127."), f"{host} is no loopback address"
    ports = {"controller_port": _free_port(), "node_port": _free_port()}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, **ports))
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    munge += [f"--socket={folder}/munge.socket", "--foreground"]
    with ExitStack() as daemons:
        daemons.enter_context(_daemon(folder, "munged", *munge))
        wait_for((folder / "munge.socket").exists, 30)
        daemons.enter_context(_daemon(folder, "slurmctld", "-D"))
        daemons.enter_context(_daemon(folder, "slurmd", "-D"))
        wait_for(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", 60)
        try:
            yield
        finally:
            for job in jobs():
                ask("scancel", job)
            wait_for(lambda: not jobs(), 60)
