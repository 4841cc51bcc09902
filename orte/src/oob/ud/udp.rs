//! Carries datagrams over one UDP socket. Knows nothing of what they hold.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::socket::{setsockopt, sockopt};
use opal::help::Result;
use opal::net::{Contact, Network};

use super::{BATCH, Carrier};
use crate::error;

/// What fits the 1,280 bytes that every IPv6 link carries, after the IP and UDP headers.
const SIZE: usize = 1232;
/// Room for the windows of many daemons, as far as the kernel allows.
const SOCKET_BUFFER: usize = 4 << 20;

pub struct Udp {
    network: Network,
    socket: UdpSocket,
    contact: Contact,
    buffers: Vec<[u8; SIZE]>,
}

impl Udp {
    pub fn open(network: Network) -> Result<Self> {
        let socket = network.bind_udp()?;
        let local = socket.local_addr().map_err(|why| error!("a UDP socket has no port: {why}"))?;
        // If this fails, the smaller buffer only drops more datagrams.
        let _ = setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BUFFER);
        let (contact, buffers) = (network.contact(local.port()), vec![[0; _]; BATCH]);
        Ok(Self { network, socket, contact, buffers })
    }
}

impl Carrier for Udp {
    type Address = SocketAddr;
    const DATAGRAM_SIZE: usize = SIZE;

    fn contact(&self) -> String {
        self.contact.to_string()
    }

    fn resolve(&self, contact: &str) -> Result<Vec<SocketAddr>> {
        let addresses = self.network.candidates(&contact.parse()?);
        if addresses.is_empty() {
            return Err(error!(
                "the other end of the control channel has no address that {} can use; \
                 check btl_tcp_if_include and btl_tcp_if_exclude",
                crate::sys::hostname()
            ));
        }
        Ok(addresses)
    }

    fn send(&mut self, to: &SocketAddr, datagram: &[u8]) {
        // No route, no room or a firewall's refusal: each is a lost datagram.
        if let Err(error) = self.socket.send_to(datagram, to) {
            tracing::trace!("control channel: a datagram for {to} was dropped: {error}");
        }
    }

    fn receive(&mut self, take: impl FnOnce(Vec<(SocketAddr, &[u8])>)) {
        let mut batch = Vec::new();
        for buffer in &mut self.buffers {
            match self.socket.recv_from(buffer) {
                Ok((length, mut source)) => {
                    // Contacts have plain IPv4 addresses, and one peer must not appear under two.
                    if let ip @ IpAddr::V4(_) = source.ip().to_canonical() {
                        source.set_ip(ip);
                    }
                    batch.push((source, &buffer[..length]));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {}
            }
        }
        take(batch);
    }
}

impl AsFd for Udp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
