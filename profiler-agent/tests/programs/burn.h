// What the test programs share.
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A function that keeps its own frame and its own name.
#if defined(__clang__)
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

// After a call, keeps it from becoming a jump.
#define KEEP __asm__ volatile("" ::: "memory")

static inline __attribute__((always_inline, artificial)) long cpu_micros(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

#define SPIN(rounds) \
  for (long spin_ = (rounds); spin_ > 0; spin_--) __asm__ volatile("" : "+r"(spin_))

// Repeats a statement until this thread has used so many more milliseconds of CPU.
#define FOR_MILLIS(millis) \
  for (long end_ = cpu_micros() + (millis) * 1000L; cpu_micros() < end_;)

// Uses CPU in the function that it stands in.
#define BURN(millis) FOR_MILLIS(millis) SPIN(200000)

// Tells the test that it can start recording.
#define READY (puts("ready"), fflush(stdout))
