// A program whose stack tells the time. From SIGURG on, it spends each tick of 2 ms in a function
// that is named for it. Then it prints the millionths of the later ticks that interrupts took.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define APART __attribute__((noipa))

enum { TICK_NANOS = 2000000, SHORTEST_INTERRUPT_NANOS = 1500, LONGEST_INTERRUPT_NANOS = 300000 };

static volatile sig_atomic_t has_started;
static int64_t deadline, stolen;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// A longer gap is another process having its turn.
APART static void spin(void) {
    deadline += TICK_NANOS;
    for (int64_t last = now(), next; last < deadline; last = next) {
        for (int n = 0; n < 400; n++) __asm__ volatile("");
        next = now();
        int64_t gap = next - last;
        if (gap > SHORTEST_INTERRUPT_NANOS && gap < LONGEST_INTERRUPT_NANOS) stolen += gap;
    }
}

#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define HUNDRED(F, n) \
    TEN(F, n##0) TEN(F, n##1) TEN(F, n##2) TEN(F, n##3) TEN(F, n##4) \
    TEN(F, n##5) TEN(F, n##6) TEN(F, n##7) TEN(F, n##8) TEN(F, n##9)
#define THOUSAND(F) \
    HUNDRED(F, 0) HUNDRED(F, 1) HUNDRED(F, 2) HUNDRED(F, 3) HUNDRED(F, 4) \
    HUNDRED(F, 5) HUNDRED(F, 6) HUNDRED(F, 7) HUNDRED(F, 8) HUNDRED(F, 9)
#define DEFINE(n) APART static void tick_##n(void) { spin(); __asm__ volatile(""); }
#define CALL(n) tick_##n();

THOUSAND(DEFINE)

static void start(int signal) { has_started = signal; }

int main(void) {
    signal(SIGURG, start);
    while (!has_started) {}
    deadline = now();
    THOUSAND(CALL)

    enum { LATER_TICKS = 1000 };
    stolen = 0;
    for (int n = 0; n < LATER_TICKS; n++) spin();
    printf("%ld\n", (long)(stolen * 1000000 / ((int64_t)LATER_TICKS * TICK_NANOS)));
    fflush(stdout);
    for (;;) spin();
}
