//! What the `opgauge` crate of the same version needs. It is not part of the stable interface.

#[cfg(all(feature = "process", unix))]
pub use crate::counters::clock::monotonic_nanoseconds;
pub use crate::method::DEFAULT_MEMORY_LIMIT;
#[cfg(all(feature = "process", unix))]
pub use crate::process::{Child, Exit, Progress, RunEnd, cache_folder, search_path, take_stdio};
pub use crate::program::{external_tensor, field, flat, plan};
pub use crate::rpc::session::expiry;
pub use crate::rpc::timing::Timing;

pub mod backends {
    pub use crate::backends::{default_timeout, make, names};
}

pub mod codec {
    pub use crate::rpc::codec::*;
}

#[cfg(feature = "process")]
pub mod compile {
    pub use crate::compile::helper::{HEADER, OPTIONS_VARIABLE};
    pub use crate::compile::inputs::are_plain_options;
    pub use crate::compile::job::SIZE_LIMIT;
}

pub mod faulty {
    pub use crate::backends::faulty::{BUGS, Bug};
}

pub mod handshake {
    pub use crate::rpc::handshake::*;
}

pub mod trace {
    pub use crate::trace::event::{event_kind, name_and_tag_bytes};
    pub use crate::trace::file::TraceFile;
    pub use crate::trace::request::{SPOOL_VARIABLE, Wanted};
    pub use crate::trace::tracer::tracer_with_lanes;

    pub mod packet {
        pub use crate::trace::packet::*;
    }

    pub mod text {
        pub use crate::trace::text::*;
    }
}

pub mod worker {
    pub use crate::memory::{Fence, Side};
    pub use crate::worker::message::{ALL_PASSES, Cause, File, PTE, Reply, Request, Stop};
    pub use crate::worker::{DESCRIBE, OPEN, PROTOCOL, RENEW, RUN, profile, run};
}
