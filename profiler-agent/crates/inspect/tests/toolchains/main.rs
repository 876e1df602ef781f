//! Files of both architectures, from other compilers and linkers, and from the distribution.

mod derived;
mod disassembly;
mod go;

#[path = "../inspect/support"]
mod support {
    pub mod differential;
    pub mod mutation;
    pub mod replay;
    pub mod rules;
    pub mod tools;
}

const ARCHES: [&str; 2] = ["x86_64", "aarch64"];
