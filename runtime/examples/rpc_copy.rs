//! `rpc_copy PORT MEBIBYTES`: copies a tensor to a server on loopback and back, and prints MiB a second.

use std::net::TcpStream;
use std::time::Instant;

use opgauge_runtime::rpc::client::Client;
use opgauge_runtime::rpc::{DataType, Device};

const ROUNDS: usize = 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [port, mebibytes] = &arguments[..] else {
        return Err("usage: rpc_copy PORT MEBIBYTES".into());
    };
    let (stream, mebibytes) =
        (TcpStream::connect(("127.0.0.1", port.parse::<u16>()?))?, mebibytes.parse::<usize>()?);
    stream.set_nodelay(true)?;
    let mut client = Client::connect(stream, "")?;
    let bytes: Vec<u8> = (0..mebibytes << 20).map(|index| (index % 251) as u8).collect();
    let tensor = client.allocate(Device::CPU, DataType::U8, &[bytes.len() as i64])?;
    let (mut back, start) = (vec![0; bytes.len()], Instant::now());
    for _ in 0..ROUNDS {
        client.copy_to(&tensor, &bytes)?;
        client.copy_from(&tensor, &mut back)?;
    }
    let seconds = start.elapsed().as_secs_f64();
    if back != bytes {
        return Err("the copy came back changed".into());
    }
    println!("{}", (2 * ROUNDS * mebibytes) as f64 / seconds);
    Ok(())
}
