// Known chains of calls, each of which runs until its thread has had so many seconds of CPU.
// A comment of the form `at: NAME` marks a line that the tests look for.
//
// build: ${JAVAC:-javac} -encoding UTF-8 --release 8 -Xlint:-options -d . $SRC

import java.io.DataInputStream;
import java.io.InputStream;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.nio.charset.StandardCharsets;

public class Chain {
    static long micros;
    static long sink;
    static final byte[] FROM = new byte[1 << 16], TO = new byte[1 << 16];
    static final Shape[] SHAPES = {new Round(), new Square(), new Flat()};
    static MethodHandle handle;
    static Base base = new Base();

    static native long cpuMicros();

    /** Runs `task` unless it is null. */
    static native void callBack(Runnable task);

    static native void burn();

    static void repeat(Runnable task) {
        long end = cpuMicros() + micros;
        do {
            for (int n = 0; n < 20; n++) task.run();
        } while (cpuMicros() < end);
    }

    static void outer() {
        for (int n = 0; n < 200; n++) middle(); // at: outer
    }

    static void middle() {
        inner(); // at: middle
    }

    static void inner() {
        for (long n = sink | 1 << 20; n > 0; n >>= 1) sink ^= n; // at: inner
    }

    interface Shape {
        long area(long side);
    }

    static class Round implements Shape {
        public long area(long side) { return 3 * side; }
    }

    static class Square implements Shape {
        public long area(long side) { return 4 * side; }
    }

    static class Flat implements Shape {
        public long area(long side) { return 0; }
    }

    /** Spends its time in dispatch, prologues and epilogues. */
    static void dispatch() {
        for (int n = 0; n < 3000; n++) sink += SHAPES[n % 3].area(n);
    }

    static void copy() {
        System.arraycopy(FROM, 0, TO, 0, FROM.length);
    }

    static void throughC() {
        callBack(Chain::outer);
    }

    static void throughHandle() {
        try {
            handle.invokeExact();
        } catch (Throwable error) {
            throw new AssertionError(error);
        }
    }

    static void descend(int depth) {
        if (depth > 0) descend(depth - 1);
        else repeat(Chain::outer);
    }

    static class Base {
        int value() { return 1; }
    }

    static class Derived extends Base {
        int value() { return 2; }

        static void load() { base = new Derived(); }
    }

    /** Is compiled for as long as `Base` has no subclass. */
    static void optimistic(Runnable task) {
        sink += base.value();
        callBack(task); // at: optimistic
    }

    static void invalidate() {
        if (micros > 0) Derived.load();
        repeat(Chain::outer);
    }

    static void chains() {
        for (int n = 0; n < 2000; n++) optimistic(null);
        repeat(Chain::outer);
        repeat(Chain::dispatch);
        repeat(Chain::copy);
        repeat(Chain::burn);
        repeat(Chain::throughC);
        repeat(Chain::throughHandle);
        descend(100);
        optimistic(Chain::invalidate);
    }

    /** Has arguments on the stack, and is too recursive to be inlined away. */
    static void nest(int depth, long a, long b, long c, long d, long e, long f, long g, long h) {
        if (depth > 0) nest(depth - 1, b, c, d, e, f, g, h, a);
        else resume();
        sink += a + h;
    }

    static void resume() {
        Thread.yield();
        for (int n = 0; n < 20; n++) outer();
    }

    static void virtual() throws Exception {
        Runnable task = () -> {
            long end = System.nanoTime() + 1000 * micros;
            do nest(100, 1, 2, 3, 4, 5, 6, 7, 8);
            while (System.nanoTime() < end);
        };
        Object thread = Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        ((Thread) thread).join();
    }

    public static class Made000000 implements Runnable {
        public void run() {
            for (int n = 0; n < 1000; n++) made000000();
        }

        static void made000000() {
            long sum = 0;
            for (int n = 0; n < 300; n++) sum += sum * n + 1;
            if (sum == 42) throw new AssertionError();
        }
    }

    static class Loader extends ClassLoader {
        Runnable make(String code) throws Exception {
            byte[] bytes = code.getBytes(StandardCharsets.ISO_8859_1);
            return (Runnable) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        }
    }

    static void even(Runnable made) { made.run(); }

    static void odd(Runnable made) { made.run(); }

    /** Classes and their code are freed for later ones to take their places. Callers show which is which. */
    static void churn() throws Exception {
        InputStream file = Chain.class.getResourceAsStream("Chain$Made000000.class");
        byte[] bytes = new byte[file.available()];
        new DataInputStream(file).readFully(bytes);
        String template = new String(bytes, StandardCharsets.ISO_8859_1);
        long end = cpuMicros() + micros;
        for (int number = 100_000; cpuMicros() < end; number++) {
            Runnable made = new Loader().make(template.replace("000000", "" + number));
            if (number % 2 == 0) even(made);
            else odd(made);
            if (number % 31 == 0) System.gc();
        }
    }

    static void run(String scenario) throws Exception {
        if (scenario.equals("chains")) chains();
        else if (scenario.equals("virtual")) virtual();
        else churn();
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        handle = MethodHandles.lookup().findStatic(Chain.class, "outer", MethodType.methodType(void.class));
        run(arguments[1]);
        System.out.println("ready");
        // The test closes the input once the profiler has attached.
        Thread reader = new Thread(() -> new java.util.Scanner(System.in).hasNext());
        reader.start();
        while (reader.isAlive()) burn();
        micros = (long) (1e6 * Double.parseDouble(arguments[2]));
        run(arguments[1]);
        // The latest methods can be named only while the process lives.
        Thread.sleep(micros / 400);
    }
}
