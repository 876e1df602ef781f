//! The messages and services of `profiler.v1`, for the server and its clients.

mod convert;

pub use convert::{MAX_NAME_BYTES, cut, duration, nanos, timestamp, unix_nanos};

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

tonic::include_proto!("profiler.v1");

/// The descriptors that reflection serves.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Where an agent listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 4747));
