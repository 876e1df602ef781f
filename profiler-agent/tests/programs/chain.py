"""Known chains of calls, each of which uses CPU until its thread has had so many seconds of it.

A comment of the form `at: NAME` marks a line that the tests look for.
"""

import asyncio
import functools
import hashlib
import os
import sys
import threading
import time

SECONDS = float(sys.argv[2])


def spin():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        for number in range(20_000): number * number  # at: spin


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Shop:
    @passes_on
    def checkout(self):
        def größe():
            spin()  # at: nested

        größe()  # at: method


def produce():
    yield spin()


def consume():
    yield from produce()


async def fetch():
    await asyncio.sleep(0)
    spin()


async def handle():
    await fetch()


def compare(_):
    spin()


def sort():
    sorted([1], key=compare)


def digest():
    """Runs without the GIL."""
    data, end = bytes(4 << 20), time.thread_time() + SECONDS
    while time.thread_time() < end:
        hashlib.sha256(data)


def read_zeros():
    zeros, end = os.open("/dev/zero", os.O_RDONLY), time.thread_time() + SECONDS
    data = [bytearray(1 << 20)]
    while time.thread_time() < end:
        os.readv(zeros, data)


def beside():
    spin()


def descend(depth):
    return descend(depth - 1) if depth else spin()


def chains():
    Shop().checkout()  # at: chains
    for _ in consume():
        pass
    asyncio.run(handle())
    sort()
    read_zeros()
    descend(200)
    release = threading.Event()
    idle = [threading.Thread(target=release.wait) for _ in range(20)]
    busy = [threading.Thread(target=target) for target in (digest, beside)]
    for thread in busy + idle:
        thread.start()
    for thread in busy:
        thread.join()
    release.set()


def too_deep():
    sys.setrecursionlimit(5000)
    descend(1500)


def churn():
    """Each function is freed before the next takes its address. Its callee shows which it is."""
    end, number = time.thread_time() + SECONDS, 0
    while time.thread_time() < end:
        number += 1
        callee = ("even", "odd")[number % 2]
        source = f"def made_{number:06}():\n    {callee}()"
        scope = {"even": even, "odd": odd}
        exec(compile(source, f"<made {number:06}>", "exec"), scope)  # noqa: S102
        scope.popitem()[1]()


def even():
    sum(range(300_000))


def odd():
    sum(range(300_000))


def warm_up():
    """Uses CPU until the test closes the input, which it does once the profiler has attached."""
    print("ready", flush=True)
    os.set_blocking(0, False)
    while sys.stdin.buffer.raw.read(1) is None:
        sum(range(10_000))


warm_up()
globals()[sys.argv[1]]()
os._exit(0)
