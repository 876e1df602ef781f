"""Runs a function whose table of lines lies in an untouched mapping of the file argv[1].

It makes the file argv[2] when it has the mapping, and starts once that is gone.
"""

import ctypes
import mmap
import os
import sys
import time


def spin() -> None:
    while True:
        sum(range(100_000))
        time.sleep(0.02)


with open(sys.argv[1], "rb") as file:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
open(sys.argv[2], "w").close()
while os.path.exists(sys.argv[2]):
    time.sleep(0.1)

code = spin.__code__
words = (ctypes.c_size_t * (type(code).__basicsize__ // 8)).from_address(id(code))
words[list(words).index(id(code.co_linetable))] = address + len(mapping) // 2
spin()
