"""Start MPI ranks on the local machine."""

import os
import shutil
import subprocess
import sys
import sysconfig

_LOCAL_TRANSPORT_ENVIRONMENT = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}


def find_mpiexec():
    """Return the launcher of this Python environment, or else the system's, or None."""
    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


def start_ranks(n_ranks, *arguments, **options):
    """Run `python ARGUMENTS` on each rank, communicating by shared memory and loopback. `options` go to `Popen`."""
    mpiexec = find_mpiexec()
    is_mpich = "HYDRA" in subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
    local_flags = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"] if is_mpich else ["--oversubscribe"]
    environment = os.environ | _LOCAL_TRANSPORT_ENVIRONMENT | options.pop("env", {})
    command = [mpiexec, *local_flags, "-n", str(n_ranks), sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)
