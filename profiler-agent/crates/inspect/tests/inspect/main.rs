//! Rules compiled from tiny images and from the host's own files. These need only `cc`.

mod aarch64;
mod any_bytes;
mod chunks;
mod compiled;
mod replays;
mod support;
mod x86_64;
