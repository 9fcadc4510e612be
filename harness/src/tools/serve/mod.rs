//! The RPC server. This process only admits clients; each session is a process of its own, so no
//! client can take the server or another session down.

mod backends;
mod files;
mod line;
mod listener;
mod module;
mod offers;
mod proxy;
pub mod session;
mod slots;
mod supervisor;
mod testing;
mod websocket;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use slots::Slots;

use crate::support::interrupt;
use crate::support::text::note;

/// What a client may do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Terms {
    pub allow_code: bool,
    pub test_functions: bool,
    pub python: Option<PathBuf>,
    pub packet_limit: u64,
    pub memory_limit: u64,
    pub timeout: Option<Duration>,
    /// How long it may leave its session idle while another client waits.
    pub idle_timeout: Duration,
}

/// How clients arrive.
pub enum Entrance {
    Port { host: String, port: u16, tracker: Option<String> },
    Proxy(String),
}

pub struct Settings {
    pub key: String,
    /// The most sessions at once.
    pub sessions: usize,
    /// How many of them are offered through a tracker or a proxy.
    pub offered: usize,
    pub handshake_timeout: Duration,
    pub terms: Terms,
}

struct Server {
    settings: Settings,
    slots: Slots,
}

/// Serves until SIGINT or SIGTERM, and then ends every session.
pub fn serve(entrance: Entrance, settings: Settings) -> Result<()> {
    interrupt::listen(interrupt::SHRINKING)?;
    let server = Arc::new(Server { settings, slots: Slots::default() });
    match entrance {
        Entrance::Port { host, port, tracker } => listener::listen(&server, &host, port, tracker)?,
        Entrance::Proxy(address) => proxy::attend(&server, address)?,
    }
    server.slots.wait_until_empty();
    Ok(())
}

/// A server goes on when nobody reads its output.
fn announce(text: std::fmt::Arguments) {
    let _ = writeln!(io::stdout(), "{text}");
}
