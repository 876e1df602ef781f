//! The messages and services of `proto/pyroscope`.

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("pyroscope");

macro_rules! packages {
    ($($name:ident)*) => {$(
        pub mod $name {
            pub mod v1 {
                include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".v1.rs"));
            }
        }
    )*};
}

packages!(capabilities google querier settings types);
