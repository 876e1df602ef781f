// Loads that grow. Each runs until it is killed.
//   crowd processes N   N children that want more than all CPUs together
//   crowd execs N       starts /bin/true N times a second

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int compare(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

static void sort_without_end(void) {
    static int numbers[1000];
    for (;;) {
        for (int n = 0; n < 1000; n++) numbers[n] = rand();
        qsort(numbers, 1000, sizeof *numbers, compare);
    }
}

static void start_processes(long count) {
    for (long n = 0; n < count; n++) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sort_without_end();
    }
    pause();
}

static void start_programs(long rate) {
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int running = 0;;) {
        char *words[] = {"true", 0};
        running += posix_spawn(0, "/bin/true", 0, 0, words, words + 1) == 0;
        while (waitpid(-1, 0, running < 16 ? WNOHANG : 0) > 0) running--;
        next.tv_nsec += 1000000000 / rate;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, 0);
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    (strcmp(words[1], "execs") == 0 ? start_programs : start_processes)(atol(words[2]));
}
