"""Fills new memory with a poison. It needs only the standard library."""

import ctypes

# glibc's option that fills each block which `malloc` gives, with the complement of its low byte.
M_PERTURB = -6


def poison_new_memory(byte: int | None) -> None:
    """An output that is left unwritten then does not hold zeros, or the right answer of an earlier call.

    A block of up to 1 KiB may escape: glibc does not fill those that it takes from the thread's cache.
    """
    if byte is not None and hasattr(library := ctypes.CDLL(None), "mallopt"):
        library.mallopt(M_PERTURB, 0x100 | (~byte & 0xFF))
