//! Enough of `wasi:sockets` to ask for a socket.

use wasi::sockets::network::IpAddressFamily;
use wasi::sockets::{tcp_create_socket, udp_create_socket};

wit_bindgen::generate!({
    inline: "
        package wasi:sockets@0.2.0;
        interface network {
            enum ip-address-family { ipv4, ipv6 }
            enum error-code {
                unknown, access-denied, not-supported, invalid-argument, out-of-memory, timeout, concurrency-conflict,
                not-in-progress, would-block, invalid-state, new-socket-limit, address-not-bindable, address-in-use,
                remote-unreachable, connection-refused, connection-reset, connection-aborted, datagram-too-large,
                name-unresolvable, temporary-resolver-failure, permanent-resolver-failure,
            }
        }
        interface tcp { resource tcp-socket; }
        interface udp { resource udp-socket; }
        interface tcp-create-socket {
            use network.{error-code, ip-address-family};
            use tcp.{tcp-socket};
            create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>;
        }
        interface udp-create-socket {
            use network.{error-code, ip-address-family};
            use udp.{udp-socket};
            create-udp-socket: func(address-family: ip-address-family) -> result<udp-socket, error-code>;
        }
        world sockets { import tcp-create-socket; import udp-create-socket; }
    ",
});

/// `created`, or the error's name.
pub fn create(protocol: &str) -> &'static str {
    let created = match protocol {
        "tcp" => tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).map(drop),
        _ => udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4).map(drop),
    };
    created.map_or_else(|error| error.name(), |()| "created")
}
