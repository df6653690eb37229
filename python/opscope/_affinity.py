"""The CPUs to give a new process."""

import ctypes
import os

from . import _core


def usable_cpus() -> set[int]:
    """With OMP_PROC_BIND, loading OpenMP ties this thread to one place, and a child inherits it."""
    openmp = ctypes.CDLL(_core.__file__)  # Its symbols include those of its libraries.
    cpus = os.sched_getaffinity(0)
    for place in range(openmp.omp_get_num_places()):
        ids = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, ids)
        cpus.update(ids)
    return cpus
