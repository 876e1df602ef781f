//! What blazesym leaves to its user: inflating within a limit, loose split units, references into a
//! supplement, and call sites.

mod call_sites;
mod checksums;
mod damage;
mod entries;
mod inlined;
mod package;
mod plain;
mod resumable;
mod sparse;
mod units;
mod writer;

pub use damage::Damage;
pub(super) use entries::Referent;
pub use package::Package;
pub use plain::{Storage, write_plain};
pub use sparse::SparseInfo;
pub use units::{SplitUnit, Units};
