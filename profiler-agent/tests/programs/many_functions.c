// Calls each of 256 functions in turn, for as many rounds as its argument says, or else for ever.
// build: $CC -o many_functions $SRC

#include <stdio.h>
#include <stdlib.h>

static volatile int sink;

#define FOUR(each, n) each(n##0) each(n##1) each(n##2) each(n##3)
#define SIXTEEN(each, n) FOUR(each, n##0) FOUR(each, n##1) FOUR(each, n##2) FOUR(each, n##3)
#define SIXTY_FOUR(each, n) SIXTEEN(each, n##0) SIXTEEN(each, n##1) SIXTEEN(each, n##2) SIXTEEN(each, n##3)
#define ALL(each) SIXTY_FOUR(each, 0) SIXTY_FOUR(each, 1) SIXTY_FOUR(each, 2) SIXTY_FOUR(each, 3)

#define DEFINE(n) __attribute__((noipa)) void step_##n(void) { sink++; }
#define CALL(n) step_##n();

ALL(DEFINE)

__attribute__((noipa)) void one_round(void) {
    ALL(CALL)
    sink = 0;
}

int main(int count, char **words) {
    if (count == 1) puts("ready"), fflush(stdout);
    for (long left = count > 1 ? atol(words[1]) : -1; left != 0; left--) one_round();
}
