//! A connection to TVM's tracker, for those who want a device and those who offer one.

use std::io::{Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::socket::{self, Timed};

const MAGIC: [u8; 4] = 0x2f271i32.to_le_bytes();
const MAX_MESSAGE: u32 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(15);
const PRIORITY: i32 = 1;

mod code {
    pub const SUCCESS: i32 = 0;
    pub const PUT: i32 = 3;
    pub const REQUEST: i32 = 4;
    pub const UPDATE_INFO: i32 = 5;
    pub const SUMMARY: i32 = 6;
    pub const PENDING_KEYS: i32 = 7;
}

pub struct Tracker(Timed);

impl Tracker {
    pub fn connect(address: &str) -> Result<Self> {
        let (mut stream, mut echo) = (Timed::new(socket::connect(address)?, PATIENCE)?, [0; 4]);
        // The tracker drops a connection that sends more before the echo.
        stream.write_all(&MAGIC)?;
        stream.read_exact(&mut echo).context("it is not a TVM tracker")?;
        ensure!(echo == MAGIC, "it is not a TVM tracker");
        Ok(Self(stream))
    }

    fn send(&mut self, message: Value) -> Result<()> {
        let text = message.to_string();
        Ok(self.0.write_all(&[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat())?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut len = [0; 4];
        self.0.allow(PATIENCE);
        self.0.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len);
        ensure!(len <= MAX_MESSAGE, "a message of {len} bytes is above the limit of {MAX_MESSAGE}");
        let mut text = vec![0; len as usize];
        self.0.read_exact(&mut text)?;
        serde_json::from_slice(&text).context("its answer is not understood")
    }

    fn tell(&mut self, message: Value) -> Result<()> {
        self.send(message)?;
        let status: i32 = self.receive()?;
        ensure!(status == code::SUCCESS, "it answered with status {status}");
        Ok(())
    }

    /// How many sessions of this key are on offer.
    pub fn free(&mut self, key: &str) -> Result<usize> {
        self.count(key, "free")
    }

    /// How many clients are in the queue for this key.
    pub fn waiting(&mut self, key: &str) -> Result<usize> {
        self.count(key, "pending")
    }

    fn count(&mut self, key: &str, what: &str) -> Result<usize> {
        self.send(json!([code::SUMMARY]))?;
        let summary: Value = self.receive()?;
        Ok(summary[1]["queue_info"][key][what].as_u64().unwrap_or(0) as usize)
    }

    /// Joins the queue for a session of this key.
    pub fn request(&mut self, key: &str) -> Result<()> {
        self.send(json!([code::REQUEST, key, "", PRIORITY]))
    }

    /// The address and the key of the session that was requested, if it is granted within a tick.
    pub fn granted(&mut self) -> Result<Option<(String, String)>> {
        if !self.0.is_readable() {
            return Ok(None);
        }
        let (_, (host, port, key)): (i32, (String, u16, String)) = self.receive()?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Some((format!("{host}:{port}"), key)))
    }

    /// Says that this connection is a server's, whose offers end with it. Without a host, the tracker takes ours as it sees it.
    pub fn introduce(&mut self, key: &str, host: Option<IpAddr>, port: u16) -> Result<()> {
        self.tell(
            json!([code::UPDATE_INFO, {"key": format!("server:{key}"), "addr": [host, port]}]),
        )
    }

    pub fn offer(
        &mut self,
        key: &str,
        host: Option<IpAddr>,
        port: u16,
        ticket: &str,
    ) -> Result<()> {
        self.tell(json!([code::PUT, key, [port, ticket], host]))
    }

    /// The tickets of this connection's offers that nobody has been given.
    pub fn unclaimed(&mut self) -> Result<Vec<String>> {
        self.send(json!([code::PENDING_KEYS]))?;
        self.receive()
    }
}
