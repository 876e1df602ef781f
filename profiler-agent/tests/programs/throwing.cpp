// Throws through two functions in every third call, and says how often each ran.
// build: $CXX -g -o throwing $SRC

#include <cstdio>
#include <stdexcept>

namespace shop {

long checks, orders;

template <typename T> __attribute__((noipa)) void check(T number) {
    checks++;
    if (number % 3 == 0) throw std::invalid_argument("no");
}

struct Till {
    ~Till() { orders++; }
    __attribute__((noipa)) static void order(int number) {
        Till till;
        check(number);
    }
};

// It returns from a handler, too.
__attribute__((noipa)) bool attempt(int number) {
    try {
        Till::order(number);
        return true;
    } catch (const std::exception &) {
        return false;
    }
}

}

int main() {
    long failures = 0;
    for (int n = 0; n < 300; n++) failures += !shop::attempt(n);
    std::fprintf(stderr, "counted shop::check<int> %ld\ncounted shop::Till::order %ld\n", shop::checks, shop::orders);
    return failures != 100;
}
