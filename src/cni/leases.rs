//! The addresses that pods hold, and their hostPorts. All but [`with_leases`] blocks.
//!
//! The directory, its lock and its file for each address are those of the `host-local` plugin, so that no address is
//! given twice in a move from or to flannel. Nothing is synced to disk, since no pod outlasts a power cut.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::ops::{Deref, RangeInclusive};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::conf;
use super::host_ports::HostPort;
use crate::base::device::POD_LINK_PREFIX;
use crate::base::digest::sha256_hex;
use crate::base::ip::{bits, from_bits};
use crate::base::{disk, store};

const PORTS_VERSION: u32 = 1;
const PORTS_PREFIX: &str = "ports.";

/// One interface of one container, as the runtime names them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Attachment {
    #[serde(rename = "containerID")]
    pub container_id: String,
    #[serde(rename = "ifname")]
    pub interface: String,
}

impl Attachment {
    /// The name of the host's end of its veth pair.
    pub fn link(&self) -> String {
        format!("{POD_LINK_PREFIX}{:.12}", sha256_hex(self.to_string().as_bytes()))
    }
}

/// As a lease's file has it.
impl fmt::Display for Attachment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\r\n{}", self.container_id, self.interface)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub address: IpAddr,
    /// Empty if a kill or a power cut came before its file was written.
    pub holder: Attachment,
}

#[derive(Serialize, Deserialize)]
struct StoredPorts {
    version: u32,
    ports: Vec<HostPort>,
}

/// The numbers of the addresses that pods may get: not the range's first, its gateway or its broadcast address.
fn assignable(range: IpNet) -> RangeInclusive<u128> {
    let last = bits(range.broadcast()).saturating_sub(range.addr().is_ipv4().into());
    bits(range.network()).saturating_add(2)..=last
}

pub fn has_room_for_a_pod(pod_cidr: IpNet) -> bool {
    !assignable(pod_cidr).is_empty()
}

/// Every assignable address, from the one after `last`. So an address is used again as late as possible.
fn candidates(range: IpNet, last: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
    let all = assignable(range);
    let last = last.filter(|last| range.contains(last)).map(bits).filter(|last| all.contains(last));
    let last = last.unwrap_or(*all.end());
    (last..=*all.end()).skip(1).chain(*all.start()..=last).map(move |number| from_bits(range, number))
}

/// The assignable addresses, from the last down. In a wide range it begins at one that is short to write.
pub fn from_the_top(range: IpNet) -> impl Iterator<Item = IpAddr> {
    let all = assignable(range);
    let top = (*all.end()).min(bits(range.network()).saturating_add(0xfffe));
    (*all.start()..=top).rev().map(move |number| from_bits(range, number))
}

pub fn free_addresses(range: IpNet, leases: &[Lease]) -> u128 {
    let all = assignable(range);
    let held = leases.iter().filter(|lease| range.contains(&lease.address) && all.contains(&bits(lease.address)));
    let count = if all.is_empty() { 0 } else { all.end() - all.start() + 1 };
    count.saturating_sub(held.count() as u128)
}

/// Does `work` on another thread, as the service must.
pub async fn with_leases<T: Send + 'static>(
    work: impl FnOnce(Leases) -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    let leases = Leases::of_this_host();
    let directory = leases.directory.clone();
    let outcome = disk::run(&directory, move || work(leases)).await.flatten();
    outcome.map_err(|error| format!("cannot keep the pods' leases and hostPorts in {}: {error}", directory.display()))
}

#[derive(Clone)]
pub struct Leases {
    pub directory: PathBuf,
}

impl Leases {
    pub fn of_this_host() -> Leases {
        Leases { directory: Path::new("/var/lib/cni/networks").join(conf::NETWORK) }
    }

    fn names(&self) -> io::Result<Vec<String>> {
        match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        }
    }

    /// `None` if there is no such file.
    fn read(&self, name: &str) -> io::Result<Option<String>> {
        match fs::read(self.directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(String::from_utf8_lossy(&bytes?).into_owned())),
        }
    }

    pub fn holder_of(&self, address: IpAddr) -> io::Result<Option<Attachment>> {
        let Some(text) = self.read(&address.to_string())? else { return Ok(None) };
        let mut words = text.split_whitespace().map(str::to_owned);
        let container_id = words.next().unwrap_or_default();
        // Early versions of host-local stored no interface.
        Ok(Some(Attachment { container_id, interface: words.next().unwrap_or("eth0".to_owned()) }))
    }

    /// In the order of their addresses.
    pub fn all(&self) -> io::Result<Vec<Lease>> {
        let mut leases = Vec::new();
        for address in self.names()?.iter().filter_map(|name| name.parse().ok()) {
            leases.extend(self.holder_of(address)?.map(|holder| Lease { address, holder }));
        }
        leases.sort_by_key(|lease| lease.address);
        Ok(leases)
    }

    pub fn held_by(&self, holder: &Attachment) -> io::Result<Vec<IpAddr>> {
        Ok(self.all()?.into_iter().filter(|lease| lease.holder == *holder).map(|lease| lease.address).collect())
    }

    /// The links of the pods that have hostPorts.
    pub fn links_with_ports(&self) -> io::Result<Vec<String>> {
        Ok(self.names()?.iter().filter_map(|name| name.strip_prefix(PORTS_PREFIX)).map(str::to_owned).collect())
    }

    /// Empty if the pod has none.
    pub fn ports(&self, link: &str) -> io::Result<Vec<HostPort>> {
        let Some(text) = self.read(&format!("{PORTS_PREFIX}{link}"))? else { return Ok(Vec::new()) };
        match serde_json::from_str(&text)? {
            StoredPorts { version: PORTS_VERSION, ports } => Ok(ports),
            StoredPorts { version, .. } => {
                Err(io::Error::other(format!("this release does not know version {version}")))
            }
        }
    }

    /// Waits for the lock, which lasts until the result is dropped.
    pub fn lock(&self) -> io::Result<Locked> {
        store::create_directory(&self.directory)?;
        let file = File::options().append(true).create(true).open(self.directory.join("lock"))?;
        file.lock()?;
        Ok(Locked { leases: self.clone(), _lock: file })
    }
}

pub struct Locked {
    leases: Leases,
    _lock: File,
}

impl Deref for Locked {
    type Target = Leases;

    fn deref(&self) -> &Leases {
        &self.leases
    }
}

impl Locked {
    /// Removes the directory unless it holds a lease, and returns whether it did.
    pub fn remove_if_unused(&self) -> io::Result<bool> {
        let is_unused = self.all()?.is_empty();
        if is_unused {
            std::fs::remove_dir_all(&self.directory)?;
        }
        Ok(is_unused)
    }

    /// `None` if the range is full. `place` is the range's position among the pod CIDRs.
    pub fn reserve(&self, holder: &Attachment, range: IpNet, place: usize) -> io::Result<Option<IpAddr>> {
        let cursor = format!("last_reserved_ip.{place}");
        let last = self.read(&cursor)?.and_then(|text| text.trim().parse().ok());
        for address in candidates(range, last) {
            match self.create(holder, address) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => {
                    created?;
                    fs::write(self.directory.join(cursor), address.to_string())?;
                    return Ok(Some(address));
                }
            }
        }
        Ok(None)
    }

    /// Leaves the holder with these addresses and no others. Fails if another holds one.
    pub fn reserve_exactly(&self, holder: &Attachment, addresses: &[IpAddr]) -> io::Result<()> {
        self.release_all(holder)?;
        addresses.iter().try_for_each(|address| self.create(holder, *address))
    }

    fn create(&self, holder: &Attachment, address: IpAddr) -> io::Result<()> {
        File::create_new(self.directory.join(address.to_string()))?.write_all(holder.to_string().as_bytes())
    }

    pub fn release(&self, address: IpAddr) -> io::Result<()> {
        store::remove(&self.directory.join(address.to_string())).map(drop)
    }

    /// No ports means no file.
    pub fn set_ports(&self, link: &str, ports: &[HostPort]) -> io::Result<()> {
        let file = self.directory.join(format!("{PORTS_PREFIX}{link}"));
        if ports.is_empty() {
            return store::remove(&file).map(drop);
        }
        fs::write(file, serde_json::to_vec(&StoredPorts { version: PORTS_VERSION, ports: ports.to_vec() })?)
    }

    /// Frees all that the attachment holds.
    pub fn release_all(&self, holder: &Attachment) -> io::Result<()> {
        self.held_by(holder)?.into_iter().try_for_each(|address| self.release(address))?;
        self.set_ports(&holder.link(), &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;
    use crate::base::text::join;

    fn attachment(container_id: &str) -> Attachment {
        Attachment { container_id: container_id.to_owned(), interface: "eth0".to_owned() }
    }

    #[test]
    fn addresses_are_tried_in_turn_as_host_local_tries_them() {
        for (range, last, expected) in [
            ("10.0.0.0/29", None, "10.0.0.2 10.0.0.3 10.0.0.4 10.0.0.5 10.0.0.6"),
            ("10.0.0.0/29", Some("10.0.0.4"), "10.0.0.5 10.0.0.6 10.0.0.2 10.0.0.3 10.0.0.4"),
            ("10.0.0.0/30", Some("10.0.0.2"), "10.0.0.2"),
            ("10.0.0.0/30", Some("::a00:2"), "10.0.0.2"),
            ("10.0.0.0/31", None, ""),
            ("0.0.0.0/32", None, ""),
            ("fd00::/126", Some("10.0.0.2"), "fd00::2 fd00::3"),
            ("fd00::/127", Some("fd00::1"), ""),
        ] {
            let (range, last): (IpNet, _) = (range.parse().unwrap(), last.map(|last| last.parse().unwrap()));
            assert_eq!(join(candidates(range, last), " "), expected, "{range}");
            assert_eq!(has_room_for_a_pod(range), !expected.is_empty());
            assert_eq!(free_addresses(range, &[]), expected.split_whitespace().count() as u128);
        }
    }

    #[test]
    fn no_address_is_held_twice_whatever_comes_and_goes() {
        let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
        let leases = Leases { directory: scratch.path().into() }.lock().unwrap();
        let mut held: Vec<Lease> = Vec::new();
        for turn in 0..500 {
            let holder = attachment(&format!("pod{turn}"));
            match leases.reserve(&holder, "10.0.0.0/28".parse().unwrap(), 0).unwrap() {
                Some(address) => held.push(Lease { address, holder }),
                None => assert_eq!(held.len(), 13),
            }
            if random.u8(..3) > 0 {
                leases.release_all(&held.swap_remove(random.usize(..held.len())).holder).unwrap();
            }
            held.sort_by_key(|lease| lease.address);
            assert_eq!(leases.all().unwrap(), held);
        }
    }

    /// Running pods depend on the link's name, and on each of these files.
    #[test]
    fn what_is_stored_opens() {
        let scratch = Scratch::new();
        let link = "knaf9c16f11d909";
        for (name, contents) in [
            ("10.0.0.2", "a\r\neth0"),
            ("fd00::2", "a"),
            ("10.0.0.3", ""),
            ("last_reserved_ip.0", "10.0.0.3"),
            (
                &format!("ports.{link}"),
                r#"{"version":1,"ports":[{"protocol":"udp","hostIP":"192.0.2.1","hostPort":1,"containerPort":2}]}"#,
            ),
            ("ports.later", r#"{"version":2,"ports":[]}"#),
        ] {
            fs::write(scratch.path().join(name), contents).unwrap();
        }
        let leases = Leases { directory: scratch.path().into() };
        assert_eq!(attachment("a").link(), link);
        assert_eq!(join(leases.held_by(&attachment("a")).unwrap(), " "), "10.0.0.2 fd00::2");
        assert_eq!(leases.ports(link).unwrap()[0].container_port, 2);
        assert!(leases.ports("later").is_err());
    }
}
