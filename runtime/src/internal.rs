//! What the `opgauge` crate of the same version needs. It is not part of the stable interface.

#[cfg(all(feature = "process", unix))]
pub use crate::process::{Child, Exit, Progress, RunEnd, cache_folder, search_path, take_stdio};
pub use crate::program::{field, flat, plan};
pub use crate::rpc::codec;

pub mod backends {
    pub use crate::backends::{default_timeout, make};
}

pub mod faulty {
    pub use crate::backends::faulty::{BUGS, Bug};
}

pub mod worker {
    pub use crate::worker::message::{File, Reply, Request, Stop};
    pub use crate::worker::{DESCRIBE, OPEN, PROTOCOL, RENEW, RUN, profile, run};
}
