//! Goes to WASI directly, as the runtime of a Python or JavaScript adapter would.

use wasip2::cli::{environment, stdout};
use wasip2::clocks::monotonic_clock;
use wasip2::filesystem::preopens;
use wasip2::sockets::network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::{instance_network, tcp_create_socket};

pub fn sleep(milliseconds: u64) {
    monotonic_clock::subscribe_duration(milliseconds * 1_000_000).block();
}

pub fn print(line: &str) {
    let _ = stdout::get_stdout().blocking_write_and_flush(format!("{line}\n").as_bytes());
}

/// Says what WASI offers, and whether it connects to this loopback port.
pub fn look_around(port: u16) -> String {
    let address = IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address: (127, 0, 0, 1) });
    let connection =
        tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).and_then(|socket| {
            socket.start_connect(&instance_network::instance_network(), address)?;
            socket.subscribe().block();
            socket.finish_connect().map(drop)
        });
    format!(
        "{} variables, {} directories, {}",
        environment::get_environment().len(),
        preopens::get_directories().len(),
        connection.map_or_else(|code| code.name(), |()| "connected"),
    )
}
