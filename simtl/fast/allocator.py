"""glibc hands large tensors back to the kernel, which must zero them again for the next step."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # options of mallopt


def keep_freed_memory() -> None:
    """It lasts until the process ends, so it is for our own commands, not for a host's program."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
