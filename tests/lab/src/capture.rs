//! What an eavesdropper on both switches sees.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, socket};

/// Sixteen bytes, which is as long as a pattern of `ping` can be.
const SECRET: &str = "hunter2-password";

/// Counts frames on every link of the seal's own namespace, until the test ends.
#[derive(Clone, Default)]
pub struct Capture {
    readable: Arc<AtomicUsize>,
    all: Arc<AtomicUsize>,
}

impl Capture {
    pub fn start() -> Capture {
        let tap = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::EthAll).unwrap();
        let capture = Capture::default();
        let counts = capture.clone();
        thread::spawn(move || {
            // The secret is repeated, so the start of a frame will do.
            let mut frame = [0; 256];
            while let Ok(length) = recv(tap.as_raw_fd(), &mut frame, MsgFlags::empty()) {
                if frame[..length].windows(SECRET.len()).any(|window| window == SECRET.as_bytes()) {
                    counts.readable.fetch_add(1, Ordering::Relaxed);
                }
                counts.all.fetch_add(1, Ordering::Relaxed);
            }
        });
        capture
    }

    /// How many frames with the secret in them pass while `body` runs.
    pub fn secrets_during(&self, body: impl FnOnce()) -> usize {
        let before = self.caught_up();
        body();
        self.caught_up() - before
    }

    /// Frames arrive in order, so once more have been counted than the socket can queue, all earlier ones have.
    fn caught_up(&self) -> usize {
        let marker = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let enough = self.all.load(Ordering::Relaxed) + 1000;
        crate::wait("the capture to catch up", || {
            (0..50).for_each(|_| drop(marker.send_to(&[], marker.local_addr().unwrap())));
            self.all.load(Ordering::Relaxed) >= enough
        });
        self.readable.load(Ordering::Relaxed)
    }
}

/// Options that make `ping` fill its packets with the secret.
pub fn secret_pattern() -> String {
    format!("-p {}", String::from_iter(SECRET.bytes().map(|byte| format!("{byte:02x}"))))
}
