// Spends its time in a trait's method for a generic type, under both of Rust's manglings.
//
// build: rustc="rustc -Copt-level=2 --target $ARCH-unknown-linux-gnu -Clinker=${CROSS}gcc -Cstrip=debuginfo $SRC"
// build: RUSTC_BOOTSTRAP=1 $rustc -Zunstable-options -Csymbol-mangling-version=legacy -o legacy
// build: $rustc -Csymbol-mangling-version=v0 -o v0
use std::hint::black_box;
use std::time::{Duration, Instant};

trait Turn {
    fn turn(&self);
}

struct Wheel<T>(T);

impl<T: Copy> Turn for Wheel<T> {
    #[inline(never)]
    fn turn(&self) {
        for _ in 0..200_000 {
            black_box(self.0);
        }
    }
}

fn main() {
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(700) {
        black_box(&Wheel(1u8)).turn();
    }
}
