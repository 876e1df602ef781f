// Makes calls in many ways, and says on standard error how often each function ran.
// With an argument, it says that it is ready, and waits for the end of its input.
// build: $CC -g -pthread -o counted $SRC -ldl
// build: $CC -g -shared -fPIC -DPLUGIN -o plugin.so $SRC
// build: mkdir debug && ${CROSS}objcopy --only-keep-debug counted debug/counted.debug
// build: ${CROSS}strip -o stripped counted

#define APART __attribute__((noipa))

#ifdef PLUGIN

APART void plugin_work(void) { __asm__ volatile(""); }

__attribute__((constructor)) static void plugin_start(void) {
    plugin_work();
    __asm__ volatile("");
}

#else

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define STAY __asm__ volatile("")
#define COUNT(name) __atomic_fetch_add(&counts->name, 1, __ATOMIC_RELAXED)

static struct { long leaf, descend, escape, nap, plugin_work; } *counts;
static jmp_buf way_out;
static volatile int sink;

APART void leaf(void) { COUNT(leaf); }

static inline __attribute__((always_inline)) void always_inlined(void) { sink++; }

// The call through a pointer needs a copy of its own.
static inline __attribute__((always_inline)) void partly_inlined(void) { sink--; }
static void (*volatile pointer)(void) = partly_inlined;

__attribute__((noinline, optimize("ipa-cp-clone"))) static void cloned(int unused, int step) { sink += step; }

APART void *in_thread(void *unused) {
    for (int n = 0; n < 500; n++) leaf();
    return 0;
}

APART void in_child(void) {
    for (int n = 0; n < 70; n++) leaf();
}

APART void descend(int depth) {
    COUNT(descend);
    if (depth > 1) descend(depth - 1);
    STAY;
}

APART void escape(int does) {
    COUNT(escape);
    if (does) longjmp(way_out, 1);
}

// It leaves by a jump to the C library.
APART int nap(void) {
    COUNT(nap);
    return usleep(20000);
}

// Its loop begins at its first instruction.
void spin(long rounds);
__asm__(".text\n.globl spin\n.type spin, %function\nspin:\n"
#ifdef __x86_64__
        "dec %rdi\njnz spin\nret\n"
#else
        "subs x0, x0, 1\nb.ne spin\nret\n"
#endif
        ".size spin, . - spin\n");

APART void *load_plugin(void *blocks_signals) {
    sigset_t all;
    sigfillset(&all);
    if (blocks_signals) pthread_sigmask(SIG_BLOCK, &all, 0);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    void (*work)(void) = dlsym(plugin, "plugin_work");
    for (int n = 0; n < 10; n++) work();
    counts->plugin_work += 11;
    dlclose(plugin);
    return 0;
}

int main(int count, char **words) {
    counts = mmap(0, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count > 1) puts("ready"), fflush(stdout), getchar();

    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], 0, in_thread, 0);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
    if (fork() == 0) in_child(), _exit(0);
    wait(0);

    descend(1000);
    for (volatile int n = 0; n < 30; n++)
        if (!setjmp(way_out)) escape(n % 3 == 0);
    for (int n = 0; n < 5; n++) nap(), spin(10), cloned(n, 3);
    always_inlined();
    partly_inlined();
    pointer();

    load_plugin(0);
    pthread_create(threads, 0, load_plugin, threads);
    pthread_join(threads[0], 0);

    fprintf(stderr, "counted leaf %ld\ncounted descend %ld\ncounted escape %ld\n", counts->leaf,
            counts->descend, counts->escape);
    fprintf(stderr, "counted nap %ld\ncounted plugin_work %ld\n", counts->nap, counts->plugin_work);
    return 7;
}

#endif
