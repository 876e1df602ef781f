/* The program that the distribution checks profile. */
#include <time.h>

static volatile unsigned long sum;

__attribute__((noipa)) static void spin_for_a_second(void) {
    while (clock() < CLOCKS_PER_SEC)
        for (int i = 0; i < 1000000; i++)
            sum += i;
}

int main(void) {
    spin_for_a_second();
    return sum == 0;
}
