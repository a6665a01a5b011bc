//! Goes to WASI directly, as the runtime of a Python or JavaScript adapter would.

use wasip2::cli::{environment, stdout};
use wasip2::clocks::monotonic_clock;
use wasip2::filesystem::preopens;
use wasip2::io::poll;
use wasip2::random::random;
use wasip2::sockets::network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::{instance_network, ip_name_lookup, tcp_create_socket};

pub fn sleep(milliseconds: u64) {
    monotonic_clock::subscribe_duration(milliseconds * 1_000_000).block();
}

/// With none of the SDK's copying, which would burn fuel.
pub fn log(line: &str) {
    adapter_sdk::bindings::coder_mcp_bridge::adapter::diagnostics::log(line);
}

/// Repeats a call that costs the host far more than the guest.
pub fn call_for_ever(call: &str) {
    let (network, name) = (instance_network::instance_network(), "x".repeat(4 << 20));
    let ready = monotonic_clock::subscribe_duration(0);
    let many = vec![&ready; 50_000];
    loop {
        match call {
            "random" => drop(random::get_random_bytes(64 << 10)),
            "lookup" => drop(ip_name_lookup::resolve_addresses(&network, &name)),
            "poll" => drop(poll::poll(&many)),
            _ => _ = monotonic_clock::now(),
        }
    }
}

pub fn random(bytes: u64) {
    random::get_random_bytes(bytes);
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
