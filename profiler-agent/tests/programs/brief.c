// Runs for microseconds, with calls through pointers, tail calls, recursion and a callback.
// build: $CC -g -o brief $SRC

#include <stdlib.h>

#define APART __attribute__((noipa))

static volatile int sink;

APART void add(void) { sink++; }
APART void subtract(void) { sink--; }
static void (*volatile operations[])(void) = {add, subtract, add};

APART void jump_to_add(void) { add(); }
APART void jump_through_pointer(int n) { operations[n](); }

APART int fibonacci(int n) {
    if (n < 2) return n;
    int sum = fibonacci(n - 1) + fibonacci(n - 2);
    return sink = sum;
}

APART int is_odd(int n);
APART int is_even(int n) { return n ? is_odd(n - 1) : 1; }
APART int is_odd(int n) { return n ? is_even(n - 1) : 0; }

APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

APART void never_called(void) { sink = 0; }

int main(void) {
    for (int n = 0; n < 9; n++) operations[n % 3]();
    for (int n = 0; n < 4; n++) jump_to_add(), jump_through_pointer(n % 3);
    fibonacci(10);
    is_even(20);
    int numbers[] = {5, 3, 8, 1, 9, 2};
    qsort(numbers, 6, sizeof *numbers, compare);
    return 0;
}
