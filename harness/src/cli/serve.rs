//! `opgauge serve`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::Status;
use super::options::{bytes, seconds};
use crate::backend::remote::address;
use crate::tools::serve::{self, Entrance, Settings, Terms};

const DEFAULT_SESSIONS: u16 = 16;

#[derive(Args)]
#[command(after_help = "The protocol has no authentication and no encryption.")]
pub struct Arguments {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "H")]
    host: String,
    /// The port to listen on; 0 takes a free one, and prints it
    #[arg(long, required_unless_present_any = ["proxy", "session"], value_name = "P")]
    port: Option<u16>,
    /// The name that clients must ask for. It is no secret
    #[arg(long, value_name = "K", value_parser = address::key)]
    key: Option<String>,
    /// Offer this device at TVM's tracker
    #[arg(long, requires = "key", value_name = "H:P", value_parser = address::place)]
    tracker: Option<String>,
    /// Wait for clients at TVM's proxy instead of listening
    #[arg(long, requires = "key", conflicts_with_all = ["host", "port", "tracker"], value_name = "H:P|ws://H:P/ws", value_parser = proxy)]
    proxy: Option<String>,
    /// Let clients run any code here: modules, plugins, adapters, commands, and files by path
    #[arg(long)]
    allow_code: bool,
    /// Offer the functions with which clients test a server
    #[arg(long)]
    test_functions: bool,
    /// The most sessions at once [default: 16, of which a tracker or proxy is offered 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    sessions: Option<u16>,
    /// End each session after this long [default: when its client says]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    session_timeout: Option<Duration>,
    /// How long a client may take to say hello, and wait for a free session
    #[arg(long, default_value = "10", value_name = "SECONDS", value_parser = seconds)]
    handshake_timeout: Duration,
    /// End a session whose client has been idle this long, if another client is waiting
    #[arg(long, default_value = "8", value_name = "SECONDS", value_parser = seconds)]
    idle_timeout: Duration,
    /// The largest packet, in bytes or with K, M or G
    #[arg(long, default_value = "1G", value_name = "SIZE", value_parser = bytes)]
    packet_limit: u64,
    /// For each session: the most memory in tensors, in a program, and in files
    #[arg(long, default_value = "2G", value_name = "SIZE", value_parser = bytes)]
    memory_limit: u64,
    /// The Python interpreter that has ExecuTorch or PyTorch [default: python3]
    #[arg(long, env = "OPGAUGE_PYTHON", value_name = "PATH")]
    python: Option<OsString>,
    /// Be the process of one session
    #[arg(long, hide = true)]
    session: Option<String>,
}

fn proxy(text: &str) -> Result<String> {
    let place =
        text.strip_prefix("ws://").map_or(text, |rest| rest.split('/').next().unwrap_or(rest));
    ensure!(
        !place.contains('/') && address::place(place).is_ok(),
        "expected HOST:PORT or ws://HOST:PORT/ws"
    );
    Ok(text.into())
}

pub fn run(arguments: Arguments) -> Result<Status> {
    if let Some(orders) = &arguments.session {
        return serve::session::run(orders).map(|()| Status::Success);
    }
    let Arguments { host, tracker, key, sessions, .. } = arguments;
    ensure!(
        key.as_deref() != Some("") || (tracker.is_none() && arguments.proxy.is_none()),
        "a tracker or proxy needs a --key that is not empty"
    );
    let entrance = match arguments.proxy {
        Some(address) => Entrance::Proxy(address),
        None => Entrance::Port { host, port: arguments.port.unwrap_or(0), tracker },
    };
    let settings = Settings {
        key: key.unwrap_or_default(),
        sessions: sessions.unwrap_or(DEFAULT_SESSIONS).into(),
        offered: sessions.unwrap_or(1).into(),
        handshake_timeout: arguments.handshake_timeout,
        terms: Terms {
            allow_code: arguments.allow_code,
            test_functions: arguments.test_functions,
            python: arguments.python.filter(|python| !python.is_empty()).map(Into::into),
            packet_limit: arguments.packet_limit,
            memory_limit: arguments.memory_limit,
            timeout: arguments.session_timeout,
            idle_timeout: arguments.idle_timeout,
        },
    };
    serve::serve(entrance, settings).map(|()| Status::Success)
}
